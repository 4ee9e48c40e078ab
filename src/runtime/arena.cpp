#include "runtime/arena.h"

#include "base/error.h"

namespace plait {
namespace {

const HostArray& input_of(const MicroBatch& micro_batch, const std::string& name) {
  const auto found = micro_batch.find(name);
  if (found == micro_batch.end()) fail("the model reads '{}', which the data lacks", name);
  return found->second;
}

}  // namespace

Arena::Arena(const Program& program, const Place& place, MemoryPlan plan, Blocks blocks,
             Device& device, bool poison)
    : program_(program),
      place_(place),
      device_(device),
      poison_(poison),
      plan_(std::move(plan)),
      blocks_(blocks) {}

bool Arena::holds(ValueId state) const {
  return plan_.slots.contains({.value = state}) || plan_.homes.contains({.value = state});
}

Range Arena::held(ValueId value) const {
  const ValueInfo& info = program_.graph.values[value];
  return held_elements(share_of(info.type.shape, info.layout, program_.mesh, place_), info.layout,
                       program_.mesh, place_);
}

MemoryPlan::Slot Arena::slot_of(BufferId buffer) const {
  const auto past = past_stays_.find(buffer);
  return plan_.slots.at(buffer).at(past == past_stays_.end() ? 0 : past->second);
}

std::byte* Arena::address_at(Bytes offset) const {
  return offset < plan_.total ? blocks_.main + offset : blocks_.annex + (offset - plan_.total);
}

Arena::Sizes Arena::sizes_of(const MicroBatch& micro_batch) const {
  Sizes sizes;
  const auto note = [&](const std::string& input, const Dim& dim, std::int64_t size) {
    // Replicas differ in their number of rows, but each sees a batch in which all have its own.
    if (dim.name == role::batch) size *= program_.mesh.dp;
    if (size > dim.size || sizes.try_emplace(dim.name, size).first->second != size)
      fail("the input '{}' has {} = {}, which does not fit the program", input, dim.name, size);
  };

  for (const ValueInfo& value : program_.graph.values) {
    if (!value.is_input() || value.lifetime != Lifetime::micro_batch) continue;
    const HostArray& array = input_of(micro_batch, value.name);
    for (std::size_t i = 0; i < value.type.shape.size(); ++i) {
      const Dim& dim = value.type.shape[i];
      if (dim.name == role::batch || is_length(dim.name)) note(value.name, dim, array.shape.at(i));
    }
  }

  for (const std::string_view name : {role::batch, role::seq, role::source}) {
    const auto stated = micro_batch.find(size_entry(name));
    if (stated == micro_batch.end() || sizes.contains(std::string(name))) continue;
    for (const ValueInfo& value : program_.graph.values) {
      const auto dim = std::ranges::find(value.type.shape, name, &Dim::name);
      if (dim != value.type.shape.end()) note(stated->first, *dim, stated->second.values.at(0));
    }
  }
  return sizes;
}

void Arena::begin_step(Feed feed) {
  if (std::ssize(feed.micro_batches) != program_.micro_batches) {
    fail("the program takes {} micro-batches, and not {}", program_.micro_batches,
         feed.micro_batches.size());
  }
  feed_ = std::move(feed);
  sizes_.clear();
  for (const MicroBatch& micro_batch : feed_.micro_batches) sizes_.push_back(sizes_of(micro_batch));
  past_stays_.clear();
  begun_sums_.clear();
  uploaded_.clear();
}

View Arena::peek(ValueId value, int micro_batch) const {
  const ValueInfo& info = program_.graph.values[value];
  const BufferId buffer = buffer_of(program_.graph, value, micro_batch);
  View view{.data = address_at(slot_of(buffer).offset), .type = info.type, .layout = info.layout};

  if (buffer.micro_batch == whole_step) return view;
  for (Dim& dim : view.type.shape) {
    const auto size = sizes_[micro_batch].find(dim.name);
    if (size != sizes_[micro_batch].end()) dim.size = size->second;
  }
  return view;
}

View Arena::read(ValueId value, int micro_batch) {
  const ValueInfo& info = program_.graph.values[value];
  const BufferId buffer = buffer_of(program_.graph, value, micro_batch);
  View view = peek(value, micro_batch);

  if (info.lifetime == Lifetime::sum && begun_sums_.insert(buffer).second) {
    device_.fill(view.data, bytes(view), std::byte{0});
  }
  if (info.is_input()) {
    const auto [entry, is_new] = uploaded_.try_emplace(buffer);
    if (is_new) {
      entry->second = host_share(info.name, view, micro_batch);
      device_.upload(view.data, entry->second.data(), std::ssize(entry->second));
    }
    view.host = entry->second.data();
  }
  return view;
}

View Arena::write(ValueId value, int micro_batch) {
  View view = peek(value, micro_batch);
  if (program_.graph.values[value].lifetime == Lifetime::sum) {
    view.accumulate = !begun_sums_.insert({.value = value}).second;
  }
  return view;
}

void Arena::release(BufferId buffer) {
  uploaded_.erase(buffer);
  const auto [offset, size] = slot_of(buffer);
  if (poison_) device_.fill(address_at(offset), size, not_a_number);
  if (program_.graph.values[buffer.value].offloaded) ++past_stays_[buffer];
}

float Arena::download_scalar(ValueId value) {
  float scalar = 0;
  device_.download(reinterpret_cast<std::byte*>(&scalar), read(value, whole_step).data,
                   sizeof scalar);
  return scalar;
}

Share Arena::share(const View& view) const {
  return share_of(view.type.shape, view.layout, program_.mesh, place_);
}

Bytes Arena::bytes(const View& view) const {
  return buffer_bytes(view.type, view.layout, program_.mesh, place_);
}

std::vector<std::byte> Arena::host_share(const std::string& input, const View& view,
                                         int micro_batch) const {
  std::vector<std::byte> bytes;
  const auto append = [&](auto elements) {
    bytes.insert(bytes.end(), std::as_bytes(elements).begin(), std::as_bytes(elements).end());
  };
  if (view.type.shape.empty()) {
    append(std::span(&feed_.scalars.at(input), 1));
    return bytes;
  }

  const HostArray& array = input_of(feed_.micro_batches[micro_batch], input);
  const auto& [dtype, shape] = view.type;
  const std::int64_t count = dtype == DType::int64 ? array.values.size() : array.reals.size();
  const bool has_rows = shape[0].name == role::batch;
  if (count * (has_rows ? program_.mesh.dp : 1) != element_count(shape)) {
    fail("the input '{}' has {} {} elements, which does not fit the program", input, count,
         name_of(dtype));
  }

  const Share held = share(view);
  for (const Stretch& stretch : stretches_of(shape, held, {.end = element_count(held)})) {
    const std::int64_t begin = stretch.global.begin - (has_rows ? place_.dp * count : 0);
    const std::int64_t size = stretch.global.size();
    if (dtype == DType::int64) {
      append(std::span(array.values).subspan(begin, size));
    } else {
      bytes.resize(bytes.size() + (size * size_of(dtype)));
      narrow(std::span(array.reals).subspan(begin, size), dtype,
             &*(bytes.end() - (size * size_of(dtype))));
    }
  }
  return bytes;
}

}  // namespace plait
