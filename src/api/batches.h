// From a caller's whole batch, which may hold anything, to the micro-batches of one replica.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/batch.h"
#include "graph/graph.h"
#include "train/data/dataset.h"

namespace plait {

class BatchForm {
 public:
  // A step has at most `rows` rows, and each length is a multiple of `length_multiple`.
  BatchForm(const Graph& model, std::int64_t rows, std::int64_t length_multiple);

  // Returns the number of rows, which the caller may give. Refuses a batch that the model cannot
  // read, or with an index beyond its table. "noise" may be absent.
  [[nodiscard]] std::int64_t check(const MicroBatch& batch, std::optional<std::int64_t> rows) const;

  // A model that sets each row against each gathers them, in parts of one size.
  void check_shares(std::int64_t rows, ReplicaShare share) const;

  [[nodiscard]] std::vector<MicroBatch> split(const MicroBatch& batch, Range rows,
                                              const ReplicaShare& share) const;

 private:
  struct Input {
    Type type;
    std::optional<std::int64_t> limit;  // that its values stay below, if they are indices
    bool may_be_unlabelled = false;
    std::optional<Dim> keys;  // within which its values lie, if they are attention's spans

    [[nodiscard]] bool has_rows() const {
      return !type.shape.empty() && type.shape[0].name == role::batch;
    }
  };

  void note_limits(const Graph& model, const Node& node);
  void check_size(const std::string& name, const Dim& dim, std::int64_t size) const;
  static void check_values(const std::string& name, const Input& input, const HostArray& array);

  std::map<std::string, Input> inputs_;
  std::string pairing_op_;  // one that needs both lengths to be the same, if there is any
  bool gathers_rows_ = false;
  std::int64_t rows_;
  std::int64_t length_multiple_;
};

// What the summed loss is divided by: the caller's count, or the labels, or else the rows.
std::int64_t count_of(const MicroBatch& batch, std::int64_t rows,
                      std::optional<std::int64_t> given);

// Each row's random key, as `plait train` makes it.
HostArray noise_for(std::int64_t rows, std::uint64_t seed, std::int64_t step);

}  // namespace plait
