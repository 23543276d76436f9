// PyTorch's stable C ABI, found by name in the libtorch that the process has loaded. Nothing here
// needs Python, and one build serves every PyTorch from 2.10 on.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/dtype.hpp"
#include "softlight/options.hpp"

namespace softlight::torch {

/// An `at::Tensor`: one counted pointer, and what the ABI's handles point to. Its destructor makes
/// functions return it as they return the real one.
struct AtenTensor {
  ~AtenTensor() {}  // NOLINT(modernize-use-equals-default)
  void* impl;
};

struct DeleteTensor {
  void operator()(AtenTensor* tensor) const;
};
using OwnedTensor = std::unique_ptr<AtenTensor, DeleteTensor>;

/// An argument or a result of a kernel, which owns the tensors, lists and strings among them.
using Word = std::uint64_t;
using Kernel = void (*)(Word* stack, std::uint64_t arguments, std::uint64_t results);

/// The address of one of libtorch's functions or variables, or null.
void* find_symbol(const char* name);

/// A function of the ABI, looked up once. It throws if that is missing, or reports a failure.
template <class... Arguments>
class AbiFunction {
 public:
  explicit AbiFunction(const char* name) : name_(name), address_(find_symbol(name)) {}

  [[nodiscard]] bool exists() const { return address_ != nullptr; }
  void operator()(Arguments... arguments) const {
    using Function = std::int32_t(Arguments...);
    if (exists() && reinterpret_cast<Function*>(address_)(arguments...) == 0) return;
    throw Error(ErrorKind::unavailable,
                exists() ? std::string("PyTorch's ") + name_ + " failed"
                         : std::string("found no ") + name_ + "; load PyTorch 2.10 or later first");
  }

 private:
  const char* name_;
  void* address_;
};

/// Takes over a list, and returns its items as values of 64 bits.
template <class Item>
std::vector<Item> take_list(Word word) {
  static const AbiFunction<void*, std::size_t*> size_of("torch_list_size");
  static const AbiFunction<void*, std::size_t, Word*> item_of("torch_list_get_item");
  static const AbiFunction<void*> remove("torch_delete_list");
  void* list = std::bit_cast<void*>(word);
  std::size_t size = 0;
  size_of(list, &size);
  std::vector<Item> items;
  items.reserve(size);
  for (std::size_t place = 0; place < size; ++place) {
    item_of(list, place, &word);
    if constexpr (std::is_same_v<Item, OwnedTensor>) {
      items.emplace_back(std::bit_cast<AtenTensor*>(word));
    } else {
      items.push_back(std::bit_cast<Item>(word));
    }
  }
  remove(list);
  return items;
}

/// Kernels for one dispatch key, which stay registered as long as this lives.
class Library {
 public:
  /// Without a key it defines operators instead.
  explicit Library(const char* space, const char* key = nullptr);
  ~Library();
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  void define(const char* schema) const;
  void add(const char* name, Kernel kernel) const;

 private:
  void* handle_ = nullptr;
};

class StableAbi {
 public:
  /// Throws unless libtorch is loaded.
  static const StableAbi& get();
  virtual ~StableAbi() = default;

  /// These three are for a strided tensor on the CPU or a GPU. The view is absent unless it has a
  /// DType in memory, and at most `max_rank` axes. Write only through `data_of`.
  [[nodiscard]] std::optional<View> view_of(const AtenTensor& tensor) const;
  /// Whether it has that layout, on the CPU or a GPU.
  [[nodiscard]] bool is_strided(const AtenTensor& tensor) const;
  [[nodiscard]] Device device_of(const AtenTensor& tensor) const;
  [[nodiscard]] void* data_of(const AtenTensor& tensor) const { return ask(data_, tensor); }
  /// Another reference to it.
  [[nodiscard]] OwnedTensor share(const AtenTensor& tensor) const {
    return OwnedTensor(ask(new_handle_, tensor));
  }
  /// PyTorch's number for an element type.
  [[nodiscard]] std::int32_t code_of(DType dtype) const { return codes_[static_cast<int>(dtype)]; }

  [[nodiscard]] virtual OwnedTensor empty(const Dims& shape, const Dims& strides, DType dtype,
                                          Device device) const;
  /// As `torch.empty_like` makes it of a view of `like` with this shape and these strides.
  [[nodiscard]] OwnedTensor empty_like(const AtenTensor& like, const Dims& shape,
                                       const Dims& strides, DType dtype) const;

  /// PyTorch's CPU threads, as `torch.set_num_threads` has set them. A second pool would fight its
  /// spinning OpenMP threads for the cores.
  [[nodiscard]] Context cpu_context() const;
  [[nodiscard]] static void* current_stream(int gpu);
  /// Calls `work` on those threads, or on the GPU's current stream with PyTorch's allocator.
  void run(Device device, const std::function<void(const Context&)>& work) const;

 protected:
  StableAbi();

  [[nodiscard]] std::int32_t cuda_code() const { return cuda_code_; }

 private:
  template <class Result>
  using Getter = AbiFunction<const AtenTensor*, Result*>;

  template <class Result>
  static Result ask(const Getter<Result>& getter, const AtenTensor& tensor) {
    Result result{};
    getter(&tensor, &result);
    return result;
  }

  std::array<std::int32_t, static_cast<int>(DType::i64) + 1> codes_{};
  std::int32_t cpu_code_;
  std::int32_t cuda_code_;
  Getter<std::int64_t> rank_{"aoti_torch_get_dim"};
  Getter<std::int64_t> offset_{"aoti_torch_get_storage_offset"};
  Getter<std::int64_t*> shape_{"aoti_torch_get_sizes"};
  Getter<std::int64_t*> strides_{"aoti_torch_get_strides"};
  Getter<std::int32_t> dtype_{"aoti_torch_get_dtype"};
  Getter<std::int32_t> device_type_{"aoti_torch_get_device_type"};
  Getter<std::int32_t> device_index_{"aoti_torch_get_device_index"};
  Getter<const void*> const_data_{"torch_get_const_data_ptr"};
  Getter<AtenTensor*> new_handle_{"aoti_torch_new_tensor_handle"};
  Getter<void*> data_{"torch_get_mutable_data_ptr"};
};

/// The version of the ABI that this code speaks.
inline constexpr std::uint64_t abi_of_2_10 = (std::uint64_t{2} << 56) | (std::uint64_t{10} << 48);

}  // namespace softlight::torch
