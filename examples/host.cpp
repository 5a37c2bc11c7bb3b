// Runs an AOTInductor package without Python; docs/guides/deploy.md says how to build it. The model
// takes one float32 vector, which is read from stdin. The bytes of its results go to stdout.
#include <ATen/ops/from_blob.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <iostream>
#include <iterator>
#include <string>

int main(int count, char** arguments) try {
  if (count != 2) throw std::invalid_argument("usage: host model.pt2 < input > output");
  torch::inductor::AOTIModelPackageLoader model(arguments[1]);
  std::string bytes(std::istreambuf_iterator<char>(std::cin), {});
  const at::Tensor input = at::from_blob(bytes.data(), {int64_t(bytes.size() / sizeof(float))});
  const at::Device device(model.get_metadata().at("AOTI_DEVICE_KEY"));
  for (const at::Tensor& result : model.run({input.to(device)})) {
    const at::Tensor dense = result.cpu().contiguous();
    std::cout.write(static_cast<const char*>(dense.data_ptr()), dense.nbytes());
  }
  return !std::cout.flush();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
