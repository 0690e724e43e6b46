/* The CPU back end. It reads weights in place, in their stored type, and keeps activations and KV
 * in float32. */
#pragma once

#include "kernels/device.h"

extern const struct device_ops cpu_device_ops;
