#include "../routines/function_group.h"
#include "routine_group.h"
