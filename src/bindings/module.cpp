// The extension module `_plait`. python/_plait.pyi describes it, and python/plait/engine uses it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>

#include "api/engine_job.h"
#include "base/error.h"
#include "bindings/process_group.h"

namespace py = pybind11;

namespace plait {
namespace {

using WithoutGil = py::call_guard<py::gil_scoped_release>;

// A name, its aliases, a shape and an `integer_type`.
using TensorFacts =
    std::tuple<std::string, std::vector<std::string>, std::vector<std::int64_t>, std::string>;

struct Floats {
  std::vector<float> values;
};

template <typename T>
std::span<const T> elements_of(const py::buffer_info& buffer) {
  if (!buffer.item_type_is_equivalent_to<T>() || PyBuffer_IsContiguous(buffer.view(), 'C') == 0) {
    fail("an array must be contiguous, and of float32 or int64");
  }
  return {static_cast<const T*>(buffer.ptr), static_cast<std::size_t>(buffer.size)};
}

MicroBatch batch_of(const std::map<std::string, py::buffer>& arrays) {
  MicroBatch batch;
  for (const auto& [name, array] : arrays) {
    const py::buffer_info buffer = array.request();
    HostArray& copy = batch[name];
    copy.shape.assign(buffer.shape.begin(), buffer.shape.end());
    const auto take = [&]<typename T>(std::vector<T>& to) {
      const std::span<const T> elements = elements_of<T>(buffer);
      to.assign(elements.begin(), elements.end());
    };
    buffer.item_type_is_equivalent_to<float>() ? take(copy.reals) : take(copy.values);
  }
  return batch;
}

std::vector<Parameter> parameters_of(const std::vector<TensorFacts>& tensors) {
  std::vector<Parameter> parameters;
  parameters.reserve(tensors.size());
  for (const auto& [name, aliases, shape, integer_type] : tensors) {
    parameters.push_back(
        {.name = name, .aliases = aliases, .stored_shape = shape, .integer_type = integer_type});
  }
  return parameters;
}

// Asks Python for one whole tensor at a time. It is made and destroyed with the GIL, and read
// without.
class TensorReader {
 public:
  explicit TensorReader(py::function read) : read_(std::move(read)) {}

  WeightSource source() {
    return [this](const Parameter& parameter, std::int64_t begin, std::span<float> values) {
      if (parameter.name != name_) fetch(parameter);
      std::ranges::copy(elements_.subspan(begin, values.size()), values.begin());
      return true;
    };
  }

 private:
  void fetch(const Parameter& parameter) {
    const py::gil_scoped_acquire gil;
    name_.clear();
    buffer_ = {};
    try {
      buffer_ = py::buffer(read_(parameter.name)).request();
    } catch (const py::error_already_set& error) {
      refuse("{}", py::str(error.value()).cast<std::string>());
    }
    elements_ = elements_of<float>(buffer_);
    if (std::ssize(elements_) != parameter.count()) {
      refuse("'{}' has {} elements, and the model needs {}", parameter.name, elements_.size(),
             parameter.count());
    }
    name_ = parameter.name;
  }

  py::function read_;
  std::string name_;
  py::buffer_info buffer_;
  std::span<const float> elements_;
};

template <typename Action>
auto with_weights(const py::function& read, const Action& action) {
  TensorReader reader(read);
  const py::gil_scoped_release released;
  return action(reader.source());
}

void define_engine(py::module_& module) {
  py::class_<Engine>(module, "Engine")
      .def(py::init([](const std::string& config, const SettingWords& settings,
                       const py::function& read, const std::optional<Membership>& membership) {
        return with_weights(read, [&](const WeightSource& source) {
          return std::make_unique<Engine>(ModelDefinition{.config = config}, *job_from(settings),
                                          source, membership);
        });
      }))
      .def("layout", [](const Engine& engine) { return layout_of(engine.job()); })
      .def("steps", &Engine::steps)
      .def("skip", &Engine::skip)
      .def("step",
           [](Engine& engine, const std::map<std::string, py::buffer>& arrays, double rate,
              std::int64_t count, std::int64_t rows) {
             MicroBatch batch = batch_of(arrays);
             const py::gil_scoped_release released;
             const Step step =
                 engine.step(std::move(batch), {.rate = rate, .count = count, .rows = rows});
             return std::tuple(step.loss, step.grad_norm, step.applied);
           })
      .def(
          "evaluate_as",
          [](Engine& engine, const std::string& config) { engine.evaluate_as({.config = config}); },
          WithoutGil())
      .def("evaluate",
           [](Engine& engine, const std::map<std::string, py::buffer>& arrays, std::int64_t count,
              std::int64_t rows) {
             MicroBatch batch = batch_of(arrays);
             const py::gil_scoped_release released;
             return engine.evaluate(std::move(batch), {.count = count, .rows = rows}).loss;
           })
      .def(
          "weights",
          [](Engine& engine) {
            std::map<std::string, Floats> weights;
            for (auto& [name, values] : engine.weights()) weights[name].values = std::move(values);
            return weights;
          },
          WithoutGil())
      .def("load_weights",
           [](Engine& engine, const py::function& read) {
             with_weights(read, [&](const WeightSource& source) { engine.load_weights(source); });
           })
      .def("save_weights",
           [](Engine& engine, const std::string& folder, const std::string& dtype,
              const std::vector<TensorFacts>& tensors, const py::function& read) {
             with_weights(read, [&](const WeightSource& source) {
               engine.save_weights(folder, parse_dtype(dtype).value(), parameters_of(tensors),
                                   source);
             });
           })
      .def(
          "save",
          [](Engine& engine, const std::string& folder) { return engine.save(folder).string(); },
          WithoutGil())
      .def("check_resume",
           [](Engine& engine, const std::string& folder, const py::function& read) {
             with_weights(read,
                          [&](const WeightSource& source) { engine.check_resume(folder, source); });
           })
      .def("resume", [](Engine& engine, const std::string& folder, const py::function& read) {
        with_weights(read, [&](const WeightSource& source) { engine.resume(folder, source); });
      });
}

// Returns the function that reads one of the tensors. A head outside the base model may be absent,
// and so may its pooler, and integers, which models often derive from their config.
py::cpp_function open_weights(const std::string& folder, const std::vector<TensorFacts>& tensors,
                              const std::string& base_prefix) {
  std::vector<Parameter> parameters = parameters_of(tensors);
  const auto is_in_base = [&](const Parameter& own) { return own.name.starts_with(base_prefix); };
  const bool has_head = std::ranges::any_of(parameters, is_in_base);
  for (Parameter& own : parameters) {
    const bool is_pooler = !base_prefix.empty() && own.name.find("pooler.") != std::string::npos;
    own.may_be_new = (has_head && !is_in_base(own)) || is_pooler || !own.integer_type.empty();
  }
  return [=, source = weights_in(folder, parameters, base_prefix)](std::size_t index) {
    Floats tensor{std::vector<float>(parameters.at(index).count())};
    const bool is_stored = source(parameters[index], 0, tensor.values);
    return is_stored ? std::optional(std::move(tensor)) : std::nullopt;
  };
}

void translate(std::exception_ptr thrown) {  // NOLINT(performance-unnecessary-value-param)
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const InputError& error) {
    py::set_error(py::module_::import("plait.errors").attr("InputError"), error.what());
  }
}

}  // namespace
}  // namespace plait

PYBIND11_MODULE(_plait, module) {
  using namespace plait;
  py::register_local_exception_translator(translate);

  py::class_<Floats>(module, "Floats", py::buffer_protocol()).def_buffer([](Floats& floats) {
    return py::buffer_info(floats.values.data(), std::ssize(floats.values));
  });
  py::class_<Membership>(module, "Membership")
      .def(py::init([](int rank, int ranks, int gpu, const std::string& host, int port,
                       const std::string& prefix, double timeout, const py::function& open_gloo) {
        return membership_of({rank, ranks, gpu, {host, port, prefix}, timeout}, open_gloo);
      }));
  define_engine(module);

  module.def("open_weights", open_weights);
  module.def(
      "plan",
      [](const std::string& config, const SettingWords& settings) {
        const PlanTexts texts = plan_model({.config = config}, *job_from(settings));
        return std::pair(texts.json, texts.table);
      },
      WithoutGil());
}
