// Runs an AOTInductor package that calls softlight, with no Python. The inputs are a tuple of
// tensors from `torch.save`, and `torch.load` reads the outputs.
#include <softlight/torch.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>
#include <iostream>
#include <iterator>

namespace {

std::vector<at::Tensor> load(const char* path) {
  std::ifstream file(path, std::ios::binary);
  const c10::IValue tuple = torch::jit::pickle_load({std::istreambuf_iterator<char>(file), {}});
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& item : tuple.toTupleRef().elements()) tensors.push_back(item.toTensor());
  return tensors;
}

void save(const std::vector<at::Tensor>& tensors, const char* path) {
  const std::vector<char> bytes = torch::jit::pickle_save(
      c10::ivalue::Tuple::create(std::vector<c10::IValue>(tensors.begin(), tensors.end())));
  std::ofstream(path, std::ios::binary).write(bytes.data(), std::ssize(bytes));
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 4) {
    std::cerr << "usage: run_package model.pt2 inputs.pt outputs.pt\n";
    return 2;
  }
  // The loader looks the operators up, so this comes first.
  if (sl_register_torch_operators() != SL_OK) {
    std::cerr << sl_last_error() << '\n';
    return 1;
  }
  try {
    torch::inductor::AOTIModelPackageLoader model(arguments[1]);
    save(model.run(load(arguments[2])), arguments[3]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
