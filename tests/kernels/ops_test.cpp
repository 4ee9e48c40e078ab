// Every op: the plain kernels against PyTorch's definitions, and the device's own against the
// plain.
#include <gtest/gtest.h>

#include <string>
#include <tuple>

#include "base/error.h"
#include "kernels/cases.h"
#include "kernels/reference.h"

namespace plait::harness {
namespace {

struct Group {
  const char* name;
  Cases (*cases)(Maker&);
};

class Ops : public testing::TestWithParam<std::tuple<Group, DType>> {
 protected:
  static Cases cases() {
    Maker make(std::get<DType>(GetParam()));
    return std::get<Group>(GetParam()).cases(make);
  }
};

// Flash attention draws its own mask. attention_test.cpp checks that its gradient repeats it.
bool has_vendor_dropout(const Device& device, const Case& test) {
  const bool has_bias = test.inputs.size() > (test.op == "attention" ? 5 : 8);
  return device.kind() == DeviceKind::cuda && test.op.starts_with("attention") && !has_bias &&
         test.inputs[0].dtype != DType::fp32 && test.attributes.number("rate") > 0;
}

TEST_P(Ops, PlainKernelsMatchPyTorch) {
  const auto device = open_reference_device();
  for (const Case& test : cases()) expect_close(test, run(*device, test), reference_results(test));
}

TEST_P(Ops, DeviceMatchesPlainKernels) {
  const auto device = open_test_device();
  testing::internal::CaptureStderr();
  for (const Case& test : cases()) {
    if (!has_vendor_dropout(*device, test)) expect_matches_plain(*device, test);
  }

  // A GPU kernel that is wrong falls back to ATen's, and only its warning shows.
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_EQ(said.find("plait: warning"), std::string::npos) << said;
}

std::string name(const testing::TestParamInfo<Ops::ParamType>& info) {
  return text("{}_{}", std::get<Group>(info.param).name, name_of(std::get<DType>(info.param)));
}

INSTANTIATE_TEST_SUITE_P(Model, Ops,
                         testing::Combine(testing::Values(Group{"elementwise", elementwise_cases},
                                                          Group{"matmul", matmul_cases},
                                                          Group{"layers", layer_cases},
                                                          Group{"attention", attention_cases},
                                                          Group{"loss", loss_cases}),
                                          testing::Values(DType::fp32, DType::bf16, DType::fp16)),
                         name);

INSTANTIATE_TEST_SUITE_P(Optimizer, Ops,
                         testing::Values(std::tuple(Group{"optimizer", optimizer_cases},
                                                    DType::fp32)),
                         name);

}  // namespace
}  // namespace plait::harness
