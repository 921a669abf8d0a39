#include "report/markup.hpp"

#include <algorithm>
#include <cctype>

#include "core/text.hpp"

namespace accelbench::report {
namespace {

/// The length of the character that starts here, or 0 if it is not UTF-8 that XML allows.
size_t character_length(std::string_view text) {
  const auto byte = [&](size_t i) {
    return i < text.size() ? static_cast<unsigned char>(text[i]) : 0;
  };
  const int lead = byte(0);
  if (lead < 0x80) return 1;
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  int code = lead & (0x7F >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte(i) & 0x3F);
  }
  const int least = length == 4 ? 0x10000 : length == 3 ? 0x800 : 0x80;
  const bool allowed = lead >= 0xC2 && lead <= 0xF4 && code >= least && code <= 0x10FFFF &&
                       (code < 0xD800 || code > 0xDFFF) && code != 0xFFFE && code != 0xFFFF;
  return allowed ? length : 0;
}

std::string clean(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const size_t length = character_length(text);
    valid += length > 0 ? text.substr(0, length) : "\uFFFD";
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return printable(valid);
}

}  // namespace

std::string xml_text(std::string_view text) {
  std::string safe;
  for (const char letter : clean(text)) {
    switch (letter) {
      case '&':
        safe += "&amp;";
        break;
      case '<':
        safe += "&lt;";
        break;
      case '>':
        safe += "&gt;";
        break;
      case '"':
        safe += "&quot;";
        break;
      case '\'':
        safe += "&#39;";
        break;
      default:
        safe += letter;
    }
  }
  return safe;
}

std::string markdown_text(std::string_view text) {
  const std::string plain = clean(text);
  const auto is_alphanumeric = [&](size_t i) {
    return i < plain.size() && std::isalnum(static_cast<unsigned char>(plain[i])) != 0;
  };
  std::string safe;
  for (size_t i = 0; i < plain.size(); ++i) {
    const char letter = plain[i];
    const bool inside_word = is_alphanumeric(i - 1) && is_alphanumeric(i + 1);
    if (letter == '<' || letter == '>' || letter == '&') {
      safe += xml_text({&letter, 1});
      continue;
    }
    if (std::string_view("\\`*[]|~$#").find(letter) != std::string_view::npos ||
        (letter == '_' && !inside_word))
      safe += '\\';
    safe += letter;
  }
  return safe;
}

std::string markdown_code(std::string_view text) {
  const std::string plain = clean(text);
  // A renderer that mishandles the span would show this as a tag.
  if (plain.find_first_of("<`") != std::string::npos) return markdown_text(plain);
  return "`" + plain + "`";
}

std::string csv_text(std::string_view text) {
  std::string plain = clean(text);
  if (trim(plain).find_first_of("=+-@") == 0) plain.insert(0, "'");
  if (plain.find_first_of(",;\"") == std::string::npos) return plain;
  std::string quoted = "\"";
  for (const char letter : plain) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + "\"";
}

}  // namespace accelbench::report
