// The routines of linear algebra, FFTs and grid_sample.
#pragma once

#include "exact_products.h"
#include "factorisations.h"
#include "fft.h"
#include "grid_sample.h"
#include "householder.h"
#include "list.h"
#include "rotations.h"
#include "scattered_product.h"

#define EXACT_ROUTINES EXACT_ARRAY_ROUTINES
#define EXACT_GROUP routines::kArrays
