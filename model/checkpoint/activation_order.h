/* The tensor that gives the group of each column of a 4-bit matrix. */
#pragma once

#include "model/checkpoint/module.h"

/* Sets `groups`, unless the columns are in order. They then last as long as the snapshot. */
bool activation_order_get(struct quantized *q, struct module module, const char *role,
                          struct error *error);
