// The routines of other layers.
#pragma once

#include "layers/activations.h"
#include "layers/distances.h"
#include "layers/fake_quantize.h"
#include "layers/max_pool.h"
#include "layers/norms.h"
#include "layers/recurrent.h"
#include "layers/resample.h"
#include "layers/scatter.h"
#include "layers/select.h"
#include "list.h"

#define EXACT_ROUTINES EXACT_LAYER_ROUTINES
#define EXACT_GROUP routines::kLayers
