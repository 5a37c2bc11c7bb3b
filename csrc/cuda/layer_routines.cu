#include "../routines/layer_group.h"
#include "routine_group.cuh"
