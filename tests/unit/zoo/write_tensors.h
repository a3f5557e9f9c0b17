#pragma once

#include <fstream>
#include <nlohmann/json.hpp>

#include "zoo/model.h"

namespace gradparity::zoo {

/// Writes a safetensors file. The product only reads that format.
inline void write_tensors(const std::filesystem::path& file, const NamedTensors& tensors) {
  const std::map<at::ScalarType, std::string> dtypes{
      {at::kDouble, "F64"}, {at::kFloat, "F32"}, {at::kHalf, "F16"},  {at::kBFloat16, "BF16"},
      {at::kLong, "I64"},   {at::kInt, "I32"},   {at::kShort, "I16"}, {at::kChar, "I8"},
      {at::kByte, "U8"},    {at::kBool, "BOOL"}};
  nlohmann::json header{{"__metadata__", {{"format", "pt"}}}};
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    const Tensor packed = tensor.detach().contiguous();
    header[name] = {{"dtype", dtypes.at(packed.scalar_type())},
                    {"shape", packed.sizes().vec()},
                    {"data_offsets", {data.size(), data.size() + packed.nbytes()}}};
    data.append(static_cast<const char*>(packed.const_data_ptr()), packed.nbytes());
  }
  const std::string text = header.dump();
  const std::uint64_t length = text.size();
  std::ofstream stream(file, std::ios::binary);
  stream.write(reinterpret_cast<const char*>(&length), sizeof length) << text << data;
}

}  // namespace gradparity::zoo
