#pragma once

#include "ortolan/stop_token.h"
