#include "../routines/array_group.h"
#include "routine_group.cuh"
