// The bytes that a case is made from: the fuzzer's, or seeded ones. Past their end they are zero.
#pragma once

#include <stdint.h>

typedef struct {
    const uint8_t *next, *end;
} input;

static inline unsigned take(input *in) {
    return in->next < in->end ? *in->next++ : 0;
}
