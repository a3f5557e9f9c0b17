#include "zoo/safetensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>

#include "cases/error.h"
#include "cases/json_file.h"

namespace gradparity::zoo {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors are little-endian");

namespace fs = std::filesystem;
using Listing = std::map<std::string, StoredTensor>;

struct TypeInfo {
  std::string_view name;
  std::uint64_t width;
};
// In the order of StoredType.
constexpr std::array<TypeInfo, 10> types{{{"F64", 8},
                                          {"F32", 4},
                                          {"F16", 2},
                                          {"BF16", 2},
                                          {"I64", 8},
                                          {"I32", 4},
                                          {"I16", 2},
                                          {"I8", 1},
                                          {"U8", 1},
                                          {"BOOL", 1}}};

// The format's own limit.
constexpr std::uint64_t largest_header = 100'000'000;

const TypeInfo& info(StoredType type) { return types.at(static_cast<std::size_t>(type)); }

[[noreturn]] void refuse(const fs::path& file, const std::string& problem) {
  throw UsageError(fmt::format("{}: {}", file.string(), problem));
}

std::optional<std::uint64_t> byte_count(StoredType type, const std::vector<std::int64_t>& shape) {
  std::uint64_t bytes = info(type).width;
  for (const std::int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return bytes;
}

std::ifstream open(const fs::path& file) {
  std::ifstream stream;
  std::error_code unreadable;
  if (is_regular_file(file, unreadable)) stream.open(file, std::ios::binary);
  if (!stream.is_open()) throw UsageError("cannot read " + file.string());
  return stream;
}

std::vector<std::int64_t> integers(const Json& list) {
  std::vector<std::int64_t> all;
  for (const Json& item : list.items()) all.push_back(item.integer());
  return all;
}

StoredTensor locate(const fs::path& file, const std::string& name, const Json& entry,
                    std::uint64_t data_start, std::uint64_t data_size) {
  const auto dtype = entry.at("dtype").text();
  const auto* type = std::ranges::find(types, dtype, &TypeInfo::name);
  if (type == types.end()) refuse(file, fmt::format("{} has the unsupported type {}", name, dtype));
  const auto offsets = integers(entry.at("data_offsets"));
  if (offsets.size() != 2) entry.at("data_offsets").refuse("expected a start and an end");
  if (offsets[0] < 0 || offsets[0] > offsets[1] || std::cmp_greater(offsets[1], data_size)) {
    refuse(file, fmt::format("{} lies outside the file, which may be cut short", name));
  }
  StoredTensor tensor{static_cast<StoredType>(type - types.begin()), integers(entry.at("shape")),
                      file, data_start + offsets[0],
                      static_cast<std::uint64_t>(offsets[1] - offsets[0])};
  if (byte_count(tensor.type, tensor.shape) != tensor.bytes) {
    refuse(file, fmt::format("{} has {} bytes, which is not {} {}", name, tensor.bytes, dtype,
                             entry.at("shape").value().dump()));
  }
  return tensor;
}

Listing list_file(const fs::path& file) {
  std::ifstream stream = open(file);
  const std::uint64_t size = file_size(file);
  std::uint64_t length = 0;
  stream.read(reinterpret_cast<char*>(&length), sizeof length);
  if (!stream || length > std::min(largest_header, size - sizeof length)) {
    refuse(file, "not a safetensors file, or one that is cut short");
  }
  std::string text(length, '\0');
  stream.read(text.data(), static_cast<std::streamsize>(length));
  const std::uint64_t start = sizeof length + length;
  Listing listing;
  const Json header = Json::parse(text, file.string() + ": bad safetensors header");
  for (const auto& [name, entry] : header.members()) {
    if (name != "__metadata__") listing[name] = locate(file, name, entry, start, size - start);
  }
  return listing;
}

Listing list_shards(const fs::path& index) {
  const Json document = Json::parse(read_text(index), index.string() + ": bad safetensors index");
  std::map<std::string, Listing> shards;
  Listing listing;
  for (const auto& [name, entry] : document.at("weight_map").members()) {
    const std::string shard = entry.text();
    if (fs::path(shard).has_parent_path()) {
      refuse(index, fmt::format("the shard {} is not a file beside the index", shard));
    }
    if (!shards.contains(shard)) shards[shard] = list_file(index.parent_path() / shard);
    if (!shards[shard].contains(name)) refuse(index, fmt::format("{} is not in {}", name, shard));
    listing[name] = shards[shard][name];
  }
  return listing;
}

}  // namespace

void StoredTensor::read(std::span<std::byte> into) const {
  if (into.size() != bytes) throw std::invalid_argument("the buffer is not the tensor's size");
  std::ifstream stream = open(file);
  stream.seekg(static_cast<std::streamoff>(offset));
  stream.read(reinterpret_cast<char*>(into.data()), static_cast<std::streamsize>(bytes));
  if (!stream) refuse(file, "cut short while it was being read");
}

Listing list_safetensors(const fs::path& path) {
  if (!is_directory(path)) return path.extension() == ".json" ? list_shards(path) : list_file(path);
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (exists(path / name)) return list_safetensors(path / name);
  }
  refuse(path, "has neither model.safetensors nor model.safetensors.index.json");
}

}  // namespace gradparity::zoo
