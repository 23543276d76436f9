#include "pytorch/stable_abi.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <bit>

#include "core/on_demand.hpp"
#include "cuda/jit/compile_only.hpp"

namespace softlight::torch {
namespace {

using Integers = const std::int64_t*;

/// GNU OpenMP waits for ever, in a forked child, on the threads that only the parent has. So a
/// child uses softlight's own.
bool forked = false;
const int watches_for_forks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

std::int32_t constant(const char* name) {
  void* function = find_symbol(name);
  // Older releases have the constants too, but not this.
  if (function != nullptr && find_symbol("torch_library_impl") != nullptr) {
    return reinterpret_cast<std::int32_t (*)()>(function)();
  }
  throw Error(ErrorKind::unavailable, "found no libtorch; load PyTorch 2.10 or later first");
}

void parallel_for(void* /*user*/, std::int64_t count, ParallelFor::Body body, void* task) {
  using Range = void (*)(std::int64_t begin, std::int64_t end, void* user);
  static const AbiFunction<std::int64_t, std::int64_t, std::int64_t, Range, void*> run(
      "torch_parallel_for");
  struct Job {
    ParallelFor::Body body;
    void* task;
  } job{body, task};
  const Range range = [](std::int64_t begin, std::int64_t end, void* user) {
    const Job& work = *static_cast<Job*>(user);
    work.body(work.task, begin, end);
  };
  run(0, count, 1, range, &job);
}

}  // namespace

void* find_symbol(const char* name) {
  // Python loads these out of the program's sight. Each sees the libraries after it.
  for (const char* file : {"libtorch_python.so", "libtorch_cuda.so", "libtorch_cpu.so"}) {
    void* library = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
    if (void* symbol = library == nullptr ? nullptr : dlsym(library, name)) return symbol;
  }
  return nullptr;
}

void DeleteTensor::operator()(AtenTensor* tensor) const {
  static const AbiFunction<AtenTensor*> remove("aoti_torch_delete_tensor_object");
  remove(tensor);
}

Library::Library(const char* space, const char* key) {
  using Text = const char*;
  static const AbiFunction<Text, Text, std::uint32_t, void**> for_definitions(
      "aoti_torch_library_init_fragment");
  static const AbiFunction<Text, Text, Text, std::uint32_t, void**> for_kernels(
      "aoti_torch_library_init_impl");
  key == nullptr ? for_definitions(space, "softlight", 0, &handle_)
                 : for_kernels(space, key, "softlight", 0, &handle_);
}

Library::~Library() {
  if (void* remove = find_symbol("aoti_torch_delete_library_object")) {
    reinterpret_cast<std::int32_t (*)(void*)>(remove)(handle_);
  }
}

void Library::define(const char* schema) const {
  static const AbiFunction<void*, const char*> function("aoti_torch_library_def");
  function(handle_, schema);
}

void Library::add(const char* name, Kernel kernel) const {
  static const AbiFunction<void*, const char*, Kernel, std::uint64_t> function(
      "torch_library_impl");
  function(handle_, name, kernel, abi_of_2_10);
}

const StableAbi& StableAbi::get() {
  static const auto& abi = *new StableAbi;  // never destroyed: other threads may still be calling
  return abi;
}

StableAbi::StableAbi()
    : cpu_code_(constant("aoti_torch_device_type_cpu")),
      cuda_code_(constant("aoti_torch_device_type_cuda")) {
  // In the order of DType.
  constexpr std::array names{"float16", "bfloat16", "float32", "float64",
                             "bool",    "uint8",    "int32",   "int64"};
  std::ranges::transform(names, codes_.begin(), [](const char* name) {
    return constant((std::string("aoti_torch_dtype_") + name).c_str());
  });
}

std::optional<View> StableAbi::view_of(const AtenTensor& tensor) const {
  const auto* found = std::ranges::find(codes_, ask(dtype_, tensor));
  const auto rank = static_cast<std::size_t>(ask(rank_, tensor));
  if (found == codes_.end() || rank > max_rank) return std::nullopt;
  const auto dtype = static_cast<DType>(found - codes_.begin());
  const std::span<const std::int64_t> shape(ask(shape_, tensor), rank);
  const void* data = ask(const_data_, tensor);
  // A tensor whose storage was freed reports its offset from a null pointer.
  if (reinterpret_cast<std::intptr_t>(data) == ask(offset_, tensor) * size_of(dtype) &&
      std::ranges::find(shape, 0) == shape.end()) {
    return std::nullopt;
  }
  return std::optional<View>(std::in_place, const_cast<void*>(data), dtype, shape,
                             std::span<const std::int64_t>(ask(strides_, tensor), rank));
}

bool StableAbi::is_strided(const AtenTensor& tensor) const {
  static const Getter<std::int32_t> layout("aoti_torch_get_layout");
  static const std::int32_t strided = constant("aoti_torch_layout_strided");
  const std::int32_t device = ask(device_type_, tensor);
  return (device == cpu_code_ || device == cuda_code_) && ask(layout, tensor) == strided;
}

Device StableAbi::device_of(const AtenTensor& tensor) const {
  return ask(device_type_, tensor) == cuda_code_ ? Device::cuda(ask(device_index_, tensor))
                                                 : Device::cpu();
}

OwnedTensor StableAbi::empty(const Dims& shape, const Dims& strides, DType dtype,
                             Device device) const {
  static const AbiFunction<std::int64_t, Integers, Integers, std::int32_t, std::int32_t,
                           std::int32_t, AtenTensor**>
      function("aoti_torch_empty_strided");
  AtenTensor* tensor = nullptr;
  const bool on_cpu = device == Device::cpu();
  function(shape.size(), shape.begin(), strides.begin(), code_of(dtype),
           on_cpu ? cpu_code_ : cuda_code_, on_cpu ? -1 : device.index, &tensor);
  return OwnedTensor(tensor);
}

OwnedTensor StableAbi::empty_like(const AtenTensor& like, const Dims& shape, const Dims& strides,
                                  DType dtype) const {
  static const AbiFunction<const AtenTensor*, std::int64_t, Integers, Integers, std::int64_t,
                           AtenTensor**>
      view("aoti_torch__reinterpret_tensor");
  static const AbiFunction<const char*, const char*, Word*, std::uint64_t> dispatch(
      "torch_call_dispatcher");
  AtenTensor* pattern = nullptr;
  view(&like, shape.size(), shape.begin(), strides.begin(), 0, &pattern);
  // The dispatcher takes over the tensor, and the word behind an optional argument.
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks)
  std::array<Word, 6> stack{std::bit_cast<Word>(pattern),
                            std::bit_cast<Word>(new Word(code_of(dtype)))};
  dispatch("aten::empty_like", "", stack.data(), abi_of_2_10);
  return OwnedTensor(std::bit_cast<AtenTensor*>(stack[0]));
}

Context StableAbi::cpu_context() const {
  static const AbiFunction<std::uint32_t*> count_threads("torch_get_num_threads");
  std::uint32_t threads = 0;
  count_threads(&threads);
  Context context{.threads = static_cast<int>(threads)};
  if (!forked && watches_for_forks == 0) context.parallel_for = {parallel_for};
  return context;
}

void* StableAbi::current_stream(int gpu) {
  static const AbiFunction<std::int32_t, void**> find("aoti_torch_get_current_cuda_stream");
  void* stream = nullptr;
  find(gpu, &stream);
  return stream;
}

void StableAbi::run(Device device, const std::function<void(const Context&)>& work) const {
  if (cuda::jit::is_preparing() && !cuda::jit::compile_only(work)) return;
  if (device == Device::cpu()) return work(cpu_context());
  // PyTorch's allocator hands freed workspace only to later work on the same stream.
  OwnedTensor scratch;
  run_on_demand(device, current_stream(device.index), work, [&](std::size_t size) {
    scratch = empty({static_cast<std::int64_t>(size)}, {1}, DType::u8, device);
    return data_of(*scratch);
  });
}

}  // namespace softlight::torch
