#pragma once

#include <array>
#include <atomic>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "tensorkit/core/config.hpp"

namespace tensorkit {

/// What every run-time fault throws. The message starts with the op that found it.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Receives every run-time fault in place of the throw. If it returns, the program aborts.
using ErrorHandler = void (*)(const char* message);

namespace detail {

inline std::atomic<ErrorHandler> error_handler{nullptr};

[[noreturn]] inline void raise(const std::string& message) {
  if (const ErrorHandler handler = error_handler.load()) {
    handler(message.c_str());
    std::abort();
  }
#ifdef __cpp_exceptions
  throw Error(message);
#else
  std::fprintf(stderr, "tensorkit: %s\n", message.c_str());
  std::abort();
#endif
}

template <class T>
concept Printable = std::convertible_to<const T&, std::string_view> || std::is_arithmetic_v<T> ||
                    requires(const T& value) { to_string(value); };

TENSORKIT_COLD inline void append(std::string& text, std::string_view part) { text += part; }

template <class Number>
TENSORKIT_COLD void append_number(std::string& text, Number value) {
  std::array<char, 32> digits{};
  append(text, {digits.data(), std::to_chars(digits.data(), &digits.back(), value).ptr});
}

/// A borrowed part of a message. Erasing its type keeps string code out of the callers.
class TextPart {
 public:
  template <Printable T>
  TextPart(const T& value) : value_(&value), append_(&append_erased<T>) {}
  TextPart(const char* literal)
      : value_(literal), append_([](std::string& text, const void* erased) {
          append(text, static_cast<const char*>(erased));
        }) {}

  void append_to(std::string& text) const { append_(text, value_); }

 private:
  template <class T>
  static void append_erased(std::string& text, const void* erased) {
    const T& value = *static_cast<const T*>(erased);
    if constexpr (std::convertible_to<const T&, std::string_view>) {
      append(text, value);
    } else if constexpr (std::same_as<T, char>) {
      append(text, {&value, 1});
    } else if constexpr (std::integral<T>) {
      append_number<std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>>(text,
                                                                                          value);
    } else if constexpr (std::floating_point<T>) {
      append_number(text, value);
    } else {
      append(text, to_string(value));
    }
  }

  const void* value_;
  void (*append_)(std::string&, const void*);
};

TENSORKIT_COLD inline std::string join(std::initializer_list<TextPart> parts) {
  std::string text;
  for (const TextPart& part : parts) part.append_to(text);
  return text;
}

[[noreturn]] TENSORKIT_COLD inline void raise_joined(std::initializer_list<TextPart> parts) {
  raise(join(parts));
}

/// Strings, numbers, shapes and element types, written one after another.
template <Printable... Parts>
std::string text(const Parts&... parts) {
  return join({parts...});
}

/// Reports a run-time fault whose message is `text(parts...)`.
template <Printable... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  raise_joined({parts...});
}

}  // namespace detail

/// Installs `handler` for the whole process (null restores throwing) and returns the one before.
inline ErrorHandler set_error_handler(ErrorHandler handler) {
  return detail::error_handler.exchange(handler);
}

}  // namespace tensorkit
