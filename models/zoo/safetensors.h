#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace gradparity::zoo {

enum class StoredType { f64, f32, f16, bf16, i64, i32, i16, i8, u8, boolean };

/// Where a tensor lies in a safetensors file.
struct StoredTensor {
  StoredType type = StoredType::f32;
  std::vector<std::int64_t> shape;
  std::filesystem::path file;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;

  /// Fills `into`, which has room for exactly `bytes`.
  void read(std::span<std::byte> into) const;
};

/// The tensors of a safetensors file, of a sharded index, or of a folder with model.safetensors or
/// model.safetensors.index.json. Throws UsageError unless each lies within its file and has as many
/// bytes as its shape needs.
std::map<std::string, StoredTensor> list_safetensors(const std::filesystem::path& path);

}  // namespace gradparity::zoo
