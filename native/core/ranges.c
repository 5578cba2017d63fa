// An interval treap: ordered by start, and balanced by a hash of each node's own address.
#include "ranges.h"

#include <stddef.h>

static uint64_t priority(const sw_range *range) {
    uint64_t bits = (uintptr_t)range * 0x9E3779B97F4A7C15u;
    return (bits ^ bits >> 32) * 0xD6E8FEB86659FD93u;
}

static int side_of(const sw_range *range, const sw_range *root) {
    return range->low == root->low ? (uintptr_t)range > (uintptr_t)root : range->low > root->low;
}

static sw_range *with_child(sw_range *range, int side, sw_range *child) {
    range->child[side] = child;
    range->highest = range->high;
    for (int i = 0; i < 2; i++) {
        if (range->child[i] && range->child[i]->highest > range->highest)
            range->highest = range->child[i]->highest;
    }
    return range;
}

sw_range *sw_ranges_insert(sw_range *root, sw_range *range) {
    if (!root) {
        range->child[0] = NULL;
        return with_child(range, 1, NULL);
    }
    const int side = side_of(range, root);
    sw_range *child = sw_ranges_insert(root->child[side], range);
    if (priority(child) <= priority(root)) return with_child(root, side, child);
    return with_child(child, !side, with_child(root, side, child->child[!side]));
}

static sw_range *join(sw_range *left, sw_range *right) {
    if (!left || !right) return left ? left : right;
    if (priority(left) > priority(right)) return with_child(left, 1, join(left->child[1], right));
    return with_child(right, 0, join(left, right->child[0]));
}

sw_range *sw_ranges_remove(sw_range *root, sw_range *range) {
    if (root == range) return join(root->child[0], root->child[1]);
    const int side = side_of(range, root);
    return with_child(root, side, sw_ranges_remove(root->child[side], range));
}

bool sw_ranges_overlap(const sw_range *root, uintptr_t low, uintptr_t high) {
    while (root && !(root->low < high && low < root->high)) {
        const sw_range *left = root->child[0];
        root = left && left->highest > low ? left : root->child[1];
    }
    return root != NULL;
}
