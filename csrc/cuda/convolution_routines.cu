#include "../routines/convolution_group.h"
#include "routine_group.cuh"
