#pragma once

// Vars, every op on them, the optimizers and the epoch loop.

#include "tensorkit/train/conv_gradients.hpp"
#include "tensorkit/train/custom_op.hpp"
#include "tensorkit/train/dense_gradients.hpp"
#include "tensorkit/train/fit.hpp"
#include "tensorkit/train/image_gradients.hpp"
#include "tensorkit/train/index_gradients.hpp"
#include "tensorkit/train/optimizer.hpp"
#include "tensorkit/train/placement.hpp"
#include "tensorkit/train/recompute.hpp"
#include "tensorkit/train/reduce_gradients.hpp"
#include "tensorkit/train/row_gradients.hpp"
