// What the ops on images need beyond the one rule of sharding. The first two are rewrites of the
// model, after which that rule and the ops' own gradients do the rest.
#pragma once

#include "graph/builder.h"

namespace plait {

// Each of `bands` ranks holds consecutive rows of an image. A convolution or a pooling gets the
// rows that its windows reach beyond those from the two neighbours. One on an image too low for
// that is left whole, and every rank computes all of it.
Graph add_halos(Graph model, int bands);

// Has batch norm use the statistics of the micro-batch, as in training, unless its own are frozen.
Graph use_batch_statistics(Graph model, const Mesh& mesh);

// Appends the update of running statistics. `factor` is NaN in a step that is skipped.
void update_statistics(const Values& statistics, Value factor, Value loss_scale);

}  // namespace plait
