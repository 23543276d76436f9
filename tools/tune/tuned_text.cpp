#include "tuned_text.hpp"

#include <iomanip>
#include <sstream>

namespace softlight::tune {
namespace {

std::string literal(const cuda::Geometry& geometry) {
  const auto& [schedule, members, threads, cluster, kept, across, vector, repeats, tile_packs,
               split_blocks] = geometry;
  std::ostringstream text;
  text << '{' << std::array{"resident", "staged", "columns"}[static_cast<int>(schedule)];
  for (const int number :
       {members, threads, cluster, kept, across, vector, repeats, tile_packs, split_blocks}) {
    text << ',' << std::setw(5) << number;
  }
  return text.str() + '}';
}

}  // namespace

std::string tuned_text(const cuda::Tuning& tuning, const std::string& gpu,
                       const std::map<std::string, std::string>& notes) {
  std::ostringstream text;
  const auto line = [&](const std::string& value, const std::string& contest) {
    const auto note = notes.find(contest);
    text << "    " << value << ",  // " << contest
         << (note == notes.end() ? "" : ": " + note->second) << '\n';
  };
  text << "// The planner's measured numbers. Written by tools/tune on an " << gpu << ".\n"
       << "// After each stand the shares of a copy's speed that it reached on the tuner's "
          "workloads.\n"
       << "// A geometry lists: schedule, members, threads, cluster, kept, across, vector, "
          "repeats,\n"
       << "// tile_packs, split_blocks.\n"
       << "#include \"cuda/tuning.hpp\"\n\nnamespace softlight::cuda {\n\nusing enum Schedule;\n\n"
       << "// clang-format off\nconstinit const Tuning tuned = {.classes = {{\n";
  for (int wide = 0; wide < 2; ++wide) {
    for (int backward = 0; backward < 2; ++backward) {
      const cuda::ClassTuning& tables = tuning.classes[wide][backward];
      const std::string work =
          std::string(wide == 1 ? " f32" : " bf16") + (backward == 1 ? " back" : " forward");
      const auto table = [&](const std::string& name, const auto& entries) {
        text << "  ." << name << " = {{\n";
        for (std::size_t octave = 0; octave < entries.size(); ++octave) {
          line(literal(entries[octave]), (name + " ").append(std::to_string(octave)).append(work));
        }
        text << "  }},\n";
      };
      text << (backward == 0 ? "{{{\n" : "{\n");
      table("resident", tables.resident);
      table("staged", tables.staged);
      table("columns", tables.columns);
      line(".split_rows = " + literal(tables.split_rows), "split rows" + work);
      line(".split_columns = " + literal(tables.split_columns), "split columns" + work);
      line(".summary = " + literal(tables.summary), "summary" + work);
      line(".finish = " + literal(tables.finish), "finish" + work);
      line(".staged_up_to = " + std::to_string(tables.staged_up_to), "staged limit" + work);
      line(".option_elements = " + std::to_string(tables.option_elements), "options" + work);
      text << (backward == 0 ? "},\n" : "}}},\n");
    }
  }
  const auto& [least, most, packs] = tuning.few_rows;
  text << "}},\n";
  line(".few_rows = {" + std::to_string(least) + ", " + std::to_string(most) + ", " +
           std::to_string(packs) + "}",
       "few rows");
  text << "};\n// clang-format on\n\n}  // namespace softlight::cuda\n";
  return text.str();
}

}  // namespace softlight::tune
