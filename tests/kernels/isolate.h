/* Toys that show one quantized operation by itself.
 *
 * In a whole model, a last bit tips a value into another FP8 code, and the noise that follows would
 * hide a wrong scale. In these toys every other matrix is zero or only passes values on, each logit
 * is one of the operation's outputs, and whatever is rounded to FP8 lies well clear of a tie. So a
 * reference that rounds alike leaves only the error of the device's own format. */
#pragma once

#include "tests/kernels/format.h"
#include "tests/kernels/harness.h"

/* Isolates the matmul with the weight in `role`, which is in the first layer or is the head. The
 * design's vocabulary is its hidden size, which no other width exceeds. */
struct toy *isolate_matmul(const struct target *target, struct toy_design design,
                           const struct toy_format *format, enum toy_role role);

/* Isolates the first layer's attention over an FP8 cache. The design's widths are derived from its
 * heads. */
struct toy *isolate_attention(const struct target *target, struct toy_design design);
