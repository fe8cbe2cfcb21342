#pragma once

#include "ortolan/function_ref.h"
