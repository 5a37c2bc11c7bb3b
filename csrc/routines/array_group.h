// The routines of linear algebra, FFTs, convolutions and resampling.
#pragma once

#include "convolution.h"
#include "exact_products.h"
#include "factorisations.h"
#include "fft.h"
#include "grid_sample.h"
#include "householder.h"
#include "list.h"
#include "resample.h"
#include "rotations.h"
#include "scattered_product.h"

#define EXACT_ROUTINES EXACT_ARRAY_ROUTINES
#define EXACT_RUN_GROUP run_array_routine
