#include "pytorch/operators.hpp"

#include <bit>
#include <stdexcept>

#include "core/packed.hpp"
#include "families/families.hpp"

namespace softlight::torch {
namespace {

const StableAbi* abi = nullptr;

std::string take_string(Word word) {
  static const AbiFunction<void*, const char**> characters_of("torch_string_c_str");
  static const AbiFunction<void*> remove("torch_delete_string");
  const char* characters = nullptr;
  characters_of(std::bit_cast<void*>(word), &characters);
  std::string text = characters;
  remove(std::bit_cast<void*>(word));
  return text;
}

Word to_list(std::vector<OwnedTensor> tensors) {
  static const AbiFunction<std::size_t, void**> make("torch_new_list_reserve_size");
  static const AbiFunction<void*, Word> append("torch_list_push_back");
  void* list = nullptr;
  make(tensors.size(), &list);
  for (OwnedTensor& tensor : tensors) append(list, std::bit_cast<Word>(tensor.release()));
  return std::bit_cast<Word>(list);
}

/// With the strides that the fake kernel has promised, which are those of `torch.empty_like`.
OwnedTensor allocate(const FamilyCall& call, const Output& output, const AtenTensor& like,
                     Device device) {
  const View& view = call.arrays[output.like];
  const Dims shape = call.shape_of(output);
  const bool is_plain = output.without.any() ? is_contiguous(view.shape, view.strides)
                                             : view.strides == row_major_strides(view.shape);
  if (output.row_major || output.flat || is_plain) {
    return abi->empty(shape, row_major_strides(shape), output.dtype, device);
  }
  return abi->empty_like(like, shape, reduced(view.strides, output.without, output.keepdim),
                         output.dtype);
}

void run_packed(const Family& family, bool backward, Word* stack) {
  const auto inputs = take_list<OwnedTensor>(stack[0]);
  const std::string text = take_string(stack[1]);
  const auto numbers = take_list<double>(stack[2]);
  // These are optional because AOTInductor passes None for an empty list of integers.
  const std::unique_ptr<Word> optional(std::bit_cast<Word*>(stack[3]));
  const auto integers = optional ? take_list<std::int64_t>(*optional) : std::vector<std::int64_t>();

  FamilyCall call(family, backward);
  std::array<const AtenTensor*, slot_count> tensors{};
  std::size_t taken = 0;
  unpack({text, numbers, integers}, call, [&](int slot) {
    if (taken == inputs.size()) refuse("a packed call", "has fewer arrays than its text names");
    tensors[slot] = inputs[taken++].get();
    const std::optional<View> view = abi->view_of(*tensors[slot]);
    if (view) return call.arrays.set(slot, *view);
    refuse(family.keyword_of(slot, backward).c_str(),
           "has no memory, over 16 axes or an element type that is not allowed");
  });
  if (taken < inputs.size()) refuse("a packed call", "has more arrays than its text names");
  const Outputs outputs = family.outputs(call);
  const Device device = abi->device_of(*tensors[call.source()]);
  for (const int slot : each_slot(call.arrays.present())) {
    call.check_device(slot, abi->device_of(*tensors[slot]), device);
  }
  std::vector<OwnedTensor> results;
  for (const Output& output : outputs) {
    results.push_back(allocate(call, output, *tensors[output.like], device));
    call.arrays.set(output.slot, abi->view_of(*results.back()).value());
  }
  abi->run(device, [&call](const Context& context) { call.family.run(call, context); });
  stack[0] = to_list(std::move(results));
}

template <std::size_t index, bool backward>
void kernel(Word* stack, std::uint64_t /*arguments*/, std::uint64_t /*results*/) {
  try {
    run_packed(*families[index], backward, stack);
  } catch (const Error& error) {
    // PyTorch makes Python's ValueError and IndexError of these.
    if (error.kind() == ErrorKind::value) throw std::invalid_argument(error.what());
    if (error.kind() == ErrorKind::index) throw std::out_of_range(error.what());
    throw;
  }
}

/// Calls `visit(name, kernel)` for each overload of each operator.
template <std::size_t index = 0, class Visit>
void for_each_overload(const Visit& visit) {
  const Family& family = *families[index];
  const std::string name(family.operator_name);
  for (const char* overload : {".packed", ".packed_kernel"}) {
    visit(name + overload, kernel<index, false>);
    if (family.arrays[0].gradient == Gradient::none) continue;
    visit(name + "_backward" + overload, kernel<index, true>);
  }
  if constexpr (index + 1 < families.size()) for_each_overload<index + 1>(visit);
}

}  // namespace

std::vector<std::string> operator_schemas() {
  std::vector<std::string> schemas;
  for_each_overload([&schemas](const std::string& name, Kernel /*kernel*/) {
    // PyTorch aborts when it removes overloads whose arguments are the same, names and all.
    const char* arrays = name.ends_with(".packed") ? "arrays" : "tensors";
    schemas.push_back(name + "(Tensor[] " + arrays +
                      ", str text, float[] numbers, SymInt[]? integers) -> Tensor[]");
  });
  return schemas;
}

bool define_operators() {
  static const auto& library = *new Library("softlight");
  const std::vector<std::string> schemas = operator_schemas();
  // The ABI cannot ask whether an operator exists, but it refuses a second definition.
  try {
    library.define(schemas.front().c_str());
  } catch (const Error&) {
    return false;
  }
  for (const std::string& schema : std::span(schemas).subspan(1)) library.define(schema.c_str());
  return true;
}

void register_kernels(const StableAbi& with) {
  abi = &with;
  for (const char* key : {"CPU", "CUDA"}) {
    const auto* library = new Library("softlight", key);
    for_each_overload(
        [library](const std::string& name, Kernel kernel) { library->add(name.c_str(), kernel); });
  }
}

}  // namespace softlight::torch
