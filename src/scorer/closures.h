/* C has no closures, and Numba can only call a bare function pointer. So here is a fixed pool of
 * functions, each of which scores the model in its own slot, or gives NaN if the slot is empty.
 * Slots are numbered in base 4, one digit for each level of the macros. */
#include <math.h>

#include "cylogit/capi.h"

#define N_CLOSURES 256

static const cylogit_model *closed_over[N_CLOSURES];

static double slot_probability(int slot, const double *row, double offset) {
    return closed_over[slot] ? cylogit_probability(closed_over[slot], row, offset) : NAN;
}

static void slot_classes(int slot, const double *row, double offset, double *out) {
    if (closed_over[slot])
        cylogit_class_probabilities(closed_over[slot], row, offset, out);
    else
        out[0] = out[1] = NAN;
}

#define FOUR(EACH, name, slot)                                                                     \
    EACH(name##0, 4 * (slot)) EACH(name##1, 4 * (slot) + 1)                                        \
    EACH(name##2, 4 * (slot) + 2) EACH(name##3, 4 * (slot) + 3)
#define SIXTEEN(EACH, name, slot)                                                                  \
    FOUR(EACH, name##0, 4 * (slot)) FOUR(EACH, name##1, 4 * (slot) + 1)                            \
    FOUR(EACH, name##2, 4 * (slot) + 2) FOUR(EACH, name##3, 4 * (slot) + 3)
#define SIXTY_FOUR(EACH, name, slot)                                                               \
    SIXTEEN(EACH, name##0, 4 * (slot)) SIXTEEN(EACH, name##1, 4 * (slot) + 1)                      \
    SIXTEEN(EACH, name##2, 4 * (slot) + 2) SIXTEEN(EACH, name##3, 4 * (slot) + 3)
#define EVERY_SLOT(EACH)                                                                           \
    SIXTY_FOUR(EACH, closure0, 0) SIXTY_FOUR(EACH, closure1, 1)                                    \
    SIXTY_FOUR(EACH, closure2, 2) SIXTY_FOUR(EACH, closure3, 3)

#define DEFINE(name, slot)                                                                         \
    static double name(const double *row) { return slot_probability(slot, row, 0); }               \
    static double name##_offset(const double *row, double offset) {                                \
        return slot_probability(slot, row, offset);                                                \
    }                                                                                              \
    static void name##_classes(const double *row, double *out) { slot_classes(slot, row, 0, out); } \
    static void name##_both(const double *row, double offset, double *out) {                       \
        slot_classes(slot, row, offset, out);                                                      \
    }
EVERY_SLOT(DEFINE)

#define LIST(name, slot)                                                                           \
    {(void *)name, (void *)name##_offset, (void *)name##_classes, (void *)name##_both},

static void *closure_address(int slot, int takes_offset, int fills_classes) {
    static void *const addresses[N_CLOSURES][4] = {EVERY_SLOT(LIST)};
    return addresses[slot][takes_offset + 2 * fills_classes];
}
