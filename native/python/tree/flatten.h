// The one traversal of trees. It opens plain dicts, lists and tuples, and has Python open the rest.
#pragma once

#include "structure.h"

// What an object's type alone says of it.
typedef enum { ROLE_FAILED = -1, ROLE_TENSOR, ROLE_VALUE, ROLE_UNKNOWN } Role;

typedef struct Flattener {
    // Gives what stands for a leaf in the list. NULL keeps each leaf itself.
    PyObject *(*on_leaf)(struct Flattener *, PyObject *leaf, Role);
    // Called once each value that a mapping made on demand has been dropped. May be NULL.
    int (*on_release)(struct Flattener *);
    PyObject *open;    // as `open_node` of nodes.py, which NULL stands for
    PyObject *target;  // passed on to that: the adapter whose tensors the nodes will get, or NULL
    PyObject *is_leaf; // (path, list or tuple) -> whether it stays closed; may be NULL

    // The results, which `flattener_clear` lets go of.
    Structure *structure;
    PyObject *leaves;

    int on_demand;      // how many mappings that make their values on demand are open
    Py_ssize_t changes; // leaves that `on_leaf` has replaced
    int depth;
    PyObject *last_tensor_type;
    PyObject *seen; // by identity, containers that may come again
    Py_ssize_t repeated;
    bool measures; // it only counts the repeats, and opens no container twice
} Flattener;

int flatten_start(void);
void flatten_forget(void);

bool is_plain_container(PyObject *x);
Role role_of(PyObject *x);

int flatten(Flattener *flattener, PyObject *tree);
void flattener_clear(Flattener *flattener);

// The node of the leaf that `on_leaf` has been given.
static inline Py_ssize_t current_node(const Flattener *flattener) {
    return flattener->structure->count - 1;
}

// Puts into `leaves` what another tree has at each leaf of the structure, as new references; on
// failure, some are left as they were. `align(node, keys, x)` gives the children of whatever is not
// the very container that the structure has, or raises. `item` goes into an error's message.
int flatten_up_to(Structure *structure, PyObject *tree, PyObject **leaves, PyObject *align,
                  Py_ssize_t item);

extern PyMethodDef flatten_functions[];
