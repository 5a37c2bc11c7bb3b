// The routines of convolutions.
#pragma once

#include "convolution/convolution.h"
#include "list.h"

#define EXACT_ROUTINES EXACT_CONVOLUTION_ROUTINES
#define EXACT_GROUP routines::kConvolutions
