// What `sw.config` and `sw.watch` tell the core.
#pragma once

#include "compat.h"

#include <stdatomic.h>

extern struct settings {
    atomic_size_t alignment;
    atomic_int threads; // 0 for every usable core
    atomic_bool watching;
} settings;

extern PyMethodDef settings_functions[];
