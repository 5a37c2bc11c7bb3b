// The routines that rest on math/wide.
#pragma once

#include "ctc.h"
#include "functions.h"
#include "list.h"

#define EXACT_ROUTINES EXACT_FUNCTION_ROUTINES
#define EXACT_GROUP routines::kFunctions
