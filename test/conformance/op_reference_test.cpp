// Keeps docs/ops.md true: its table of element types, and the code of its recipes.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "support/backend.hpp"
#include "support/op_cases.hpp"
#include "support/op_recipes.hpp"

namespace op_reference_test {

using namespace tensorkit::test;

TENSORKIT_TEST_SUITE(OpReference);

/// CTest runs this in the root of the repository.
std::string text_of(const std::filesystem::path& path) {
  const std::ifstream file(path);
  EXPECT_TRUE(file.is_open()) << "run this from the root of the repository: no " << path;
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

std::vector<std::string> split(const std::string& text, const std::string& separator) {
  std::vector<std::string> parts;
  for (std::size_t begin = 0; begin <= text.size();) {
    const std::size_t end = (std::min)(text.find(separator, begin), text.size());
    parts.push_back(text.substr(begin, end - begin));
    begin = end + separator.size();
  }
  return parts;
}

/// "op type" for all that the table lists for the back end under test.
std::set<std::string> listed_combinations() {
  const std::string table =
      split(split(text_of("docs/ops.md"), "| op | CPU | CUDA | Vulkan |\n").back(), "\n\n")[0];
  const std::size_t column = backend_name == std::string_view("cpu")    ? 1
                             : backend_name == std::string_view("cuda") ? 2
                                                                        : 3;
  std::set<std::string> listed;
  for (const std::string& line : split(table, "\n")) {
    if (!line.starts_with("| `")) continue;
    const std::vector<std::string> cells = split(line.substr(2, line.size() - 4), " | ");
    const std::string& cell = cells.at(column);
    for (const std::string& quoted : split(cells[0], " ")) {
      const std::string op = quoted == "`\\|`" ? "|" : quoted.substr(1, quoted.size() - 2);
      for (const std::string& type :
           split(cell == "all" ? "f32 f16 bf16 i32 u32 i64 u8" : cell, " ")) {
        listed.insert(tk::detail::text(op, " ", type));
      }
    }
  }
  return listed;
}

TYPED_TEST(OpReference, TheTableListsWhatIsRun) {
  std::set<std::string> listed = listed_combinations();
  for (const OpCase& op : documented_ops().cases) {
    const std::string name = tk::detail::text(op.op, " ", op.type);
    EXPECT_EQ(listed.erase(name), 1U) << "the table lacks " << name;
  }
  for (const std::string& name : listed) ADD_FAILURE() << "nothing runs " << name;
}

/// As integer arithmetic leaves it in this type.
Array wrapped(const Array& values, DType type) {
  return each(values, [type](double value) {
    return tk::with_element(type, [value]<class T>(T) {
      return static_cast<double>(static_cast<T>(static_cast<std::int64_t>(value)));
    });
  });
}

/// Other tests hold f32 and i32 to references. The other types must give what those give.
TYPED_TEST(OpReference, EveryListedTypeAgreesWithF32OrI32) {
  const std::vector<OpCase> cases = documented_ops().cases;
  for (const OpCase& op : cases) {
    TENSORKIT_TRACE(op.op, " ", op.type);
    const auto standard = std::find_if(cases.begin(), cases.end(), [&](const OpCase& other) {
      return other.op == op.op && other.type == (is_float(op.type) ? DType::f32 : DType::i32);
    });
    ASSERT_NE(standard, cases.end());
    const Trial actual = op.run(op.type);
    const Trial expected = standard->run(op.type);
    ASSERT_FALSE(actual.outputs.empty());
    for (std::size_t i = 0; i < actual.outputs.size(); ++i) {
      const auto& [values, type] = actual.outputs[i];
      const Array& wanted = expected.outputs.at(i).values;
      // Some cases round once on the way too, as softmax_back does its y.
      const Tolerance tolerance{.of_largest = 2e-6 + rounding_error(type, 1)};
      EXPECT_EQ(mismatch(values, type, is_float(type) ? wanted : wrapped(wanted, type), tolerance),
                "");
    }
  }
}

TYPED_TEST(OpReference, TheRecipesAreTheCodeThatIsCompiled) {
  const std::string compiled = text_of("test/support/op_recipes.hpp");
  const std::string recipes = split(text_of("docs/ops.md"), "## Adding an op").back();
  const std::vector<std::string> blocks = split(recipes, "```cpp\n");
  ASSERT_EQ(blocks.size(), 3U);
  for (const std::string& block : {blocks[1], blocks[2]}) {
    const std::string code = split(block, "```")[0];
    EXPECT_NE(compiled.find(code), std::string::npos) << code;
  }
}

TYPED_TEST(OpReference, TheRecipesWork) {
  const TestTensor<> x = upload({{2, 2}, {3, -4, 0, 2}});
  expect_close(recipes::leaky_relu(x, 0.5) * 2, {{2, 2}, {6, -4, 0, 4}});
  expect_close(recipes::unit_rows(x), {{2, 2}, {0.6, -0.8, 0, 1}});
}

}  // namespace op_reference_test
