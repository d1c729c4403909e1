#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkit/graph/plan.hpp"

namespace tensorkit {
namespace detail::svg {

// Coordinates are whole tenths of a pixel, which print alike in every locale.
inline constexpr int page_width = 12000;
inline constexpr int margin = 200;
inline constexpr int plot_width = page_width - 2 * margin;
inline constexpr int plot_height = 6000;  ///< Of all the chunks together.
inline constexpr int line_height = 220;
inline constexpr int font_size = 120;

/// UTF-8 text as XML content. Control characters, which XML cannot hold, become spaces.
inline std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c == '&' || c == '<' || c == '>') {
      result += c == '&' ? "&amp;" : c == '<' ? "&lt;" : "&gt;";
    } else {
      result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return result;
}

/// Such as "512 B" or "1.5 MiB".
inline std::string size_text(std::size_t bytes) {
  if (bytes < 1024) return std::to_string(bytes) + " B";
  double size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; size >= 1024; size /= 1024) ++prefix;
  const auto tenths = (static_cast<int>(size * 20) + 1) / 2;
  return std::to_string(tenths / 10) + '.' + std::to_string(tenths % 10) + ' ' + *prefix + "iB";
}

inline std::string attribute(const std::string& name, int value) {
  return ' ' + name + "=\"" + std::to_string(value) + '"';
}

inline std::string text(int x, int y, std::string_view content, const std::string& more = "") {
  return "<text" + attribute("x", x) + attribute("y", y) + more + '>' + escaped(content) +
         "</text>\n";
}

struct Box {
  int x = 0;
  int y = 0;
  int width = 0;
  int height = 0;
};

inline std::string rect(const Box& box, const std::string& fill, std::string_view tooltip) {
  return "<rect" + attribute("x", box.x) + attribute("y", box.y) + attribute("width", box.width) +
         attribute("height", box.height) + " fill=\"" + fill + "\"><title>" + escaped(tooltip) +
         "</title></rect>\n";
}

/// A buffer's box, with its label if `room` is wide enough. Buffers of one label share a colour.
inline std::string buffer_shape(const PlannedBuffer& buffer, std::size_t index, const Box& box,
                                int room) {
  constexpr std::array palette = {"#8fb8de", "#f4b183", "#9fd3a4", "#e9a3b1",
                                  "#c3b1e1", "#f2d680", "#8ed1cf", "#cdb79e"};
  std::size_t colour = buffer.label.empty() ? index : 0;
  for (const char c : buffer.label) colour += static_cast<unsigned char>(c);

  const std::string name = buffer.label.empty() ? "buffer " + std::to_string(index) : buffer.label;
  const std::string tooltip =
      name + ": " + size_text(buffer.bytes) + " at offset " + std::to_string(buffer.offset) +
      ", steps " + std::to_string(buffer.first_step) + " to " + std::to_string(buffer.last_step) +
      (buffer.in_place ? ", in place" : "");
  std::string shape = rect(box, palette[colour % palette.size()], tooltip);

  constexpr int letter_width = font_size * 5 / 8;
  if (box.height > font_size && static_cast<std::size_t>(room / letter_width) > name.size()) {
    shape += text(box.x + letter_width / 2, box.y + box.height / 2 + font_size / 3, name);
  }
  return shape;
}

}  // namespace detail::svg

/// Draws a plan as an SVG document: a panel for each chunk, with steps running right and offsets
/// up. Pointing at a buffer shows its size, place and steps. Labels are taken as UTF-8.
inline std::string to_svg(const Plan& plan) {
  namespace svg = detail::svg;
  std::size_t first_step = plan.buffers.empty() ? 0 : SIZE_MAX;
  std::size_t last_step = 0;
  for (const PlannedBuffer& buffer : plan.buffers) {
    first_step = (std::min)(first_step, buffer.first_step);
    last_step = (std::max)(last_step, buffer.last_step);
  }
  const double step_width = svg::plot_width / (static_cast<double>(last_step - first_step) + 1);
  const auto x_of = [&](std::size_t step, double part) {
    return svg::margin +
           static_cast<int>((static_cast<double>(step - first_step) + part) * step_width);
  };
  const auto height_of = [&](std::size_t bytes) {
    const double share = bytes ? static_cast<double>(bytes) / static_cast<double>(plan.bytes) : 0;
    return static_cast<int>(share * svg::plot_height);
  };

  int y = svg::margin + svg::font_size;
  std::string body = svg::text(svg::margin, y,
                               "Buffers: " + std::to_string(plan.buffers.size()) +
                                   ". Memory: " + svg::size_text(plan.bytes) +
                                   ". Most live at once: " + svg::size_text(plan.live_bytes) + '.',
                               " font-weight=\"bold\"");
  std::vector<int> floors;
  for (const PlannedChunk& chunk : plan.chunks) {
    const std::string caption = "Chunk " + std::to_string(floors.size()) + ": " +
                                svg::size_text(chunk.bytes) +
                                (chunk.tier == Tier::fast ? ", fast tier" : ", slow tier");
    y += svg::line_height;
    body += svg::text(svg::margin, y, caption);
    const svg::Box panel{svg::margin, y + svg::font_size / 2, svg::plot_width,
                         height_of(chunk.bytes)};
    body += svg::rect(panel, "#f0f0f0", caption);
    y = floors.emplace_back(panel.y + panel.height);
  }

  for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
    const PlannedBuffer& buffer = plan.buffers[i];
    if (buffer.bytes == 0) continue;
    // A buffer that works in place takes over in the middle of its first step.
    const int left = x_of(buffer.first_step, buffer.in_place ? 0.5 : 0);
    const int top = height_of(buffer.offset + buffer.bytes);
    const svg::Box box{left, floors[buffer.chunk] - top,
                       (std::max)(1, x_of(buffer.last_step, 1) - left),
                       (std::max)(1, top - height_of(buffer.offset))};
    body += svg::buffer_shape(buffer, i, box, x_of(buffer.last_step, 0.5) - left);
  }

  y += svg::line_height;
  body += svg::text(svg::margin, y, "step " + std::to_string(first_step));
  body += svg::text(svg::margin + svg::plot_width, y, "step " + std::to_string(last_step),
                    " text-anchor=\"end\"");
  y += svg::margin;
  return "<svg xmlns=\"http://www.w3.org/2000/svg\"" +
         svg::attribute("width", svg::page_width / 10) + svg::attribute("height", y / 10) +
         " viewBox=\"0 0 " + std::to_string(svg::page_width) + ' ' + std::to_string(y) +
         R"(" font-family="sans-serif")" + svg::attribute("font-size", svg::font_size) +
         ">\n<style>rect{stroke:#fff;stroke-width:3}text{pointer-events:none}</style>\n"
         "<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n" +
         body + "</svg>\n";
}

}  // namespace tensorkit
