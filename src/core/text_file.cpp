#include "core/text_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <iconv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace accelbench {
namespace {

using namespace std::string_view_literals;

constexpr size_t kBlockBytes = 64 * kKiB;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// How a file may start. `?` is any byte but zero: with no mark, ASCII's zeros tell, as in YAML.
struct Signature {
  std::string_view start;
  const char* name;

  bool fits(std::string_view bytes) const {
    return std::ranges::equal(start, bytes.substr(0, start.size()), [](char wanted, char byte) {
      return wanted == '?' ? byte != '\0' : wanted == byte;
    });
  }
};

constexpr Signature kEncodings[] = {{"\xFF\xFE\0\0"sv, "UTF-32LE"}, {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                    {"\xFF\xFE"sv, "UTF-16LE"},     {"\xFE\xFF"sv, "UTF-16BE"},
                                    {"?\0?\0"sv, "UTF-16LE"},       {"\0?\0?"sv, "UTF-16BE"}};
constexpr Signature kArchives[] = {{"\x1F\x8B"sv, "gunzip"},
                                   {"PK\3\4"sv, "unzip"},
                                   {"\xFD\x37zX"sv, "unxz"},
                                   {"\x28\xB5\x2F\xFD"sv, "unzstd"}};
constexpr size_t kLongestSignature = 4;

}  // namespace

TextFile::TextFile(std::string path, int64_t largest_file, int64_t longest_line)
    : path_(std::move(path)),
      largest_file_(largest_file),
      longest_line_(longest_line),
      file_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  struct stat status{};
  if (!file_.is_open() || fstat(file_.get(), &status) != 0)
    throw UsageError(fmt::format("cannot read {}: {}", path_, last_system_error()));
  is_pipe_ = !S_ISREG(status.st_mode);
  size_ = is_pipe_ ? 0 : status.st_size;
  if (size_ > largest_file_) refuse_size();
}

bool TextFile::read_line(std::string& line) {
  line.clear();
  bool ended = false;
  while (!ended && (position_ < block_.size() || decode_block())) {
    const size_t end = std::min(block_.find('\n', position_), block_.size());
    ended = end < block_.size();
    require_room(std::ssize(line), static_cast<int64_t>(end - position_));
    line.append(block_, position_, end - position_);
    position_ = end + (ended ? 1 : 0);
  }
  // On any line, since files that are joined keep their marks.
  if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
  if (!ended && line.empty()) return false;
  ++line_number_;
  line_ended_ = ended;
  return true;
}

/// False at the end of the file, where half a character is dropped as a torn line's would be.
bool TextFile::decode_block() {
  const size_t kept = undecoded_.size();
  undecoded_.resize(kept + kBlockBytes);
  ssize_t count = 0;
  do {
    count = read(file_.get(), undecoded_.data() + kept, kBlockBytes);
  } while (count < 0 && errno == EINTR);
  if (count < 0) throw UsageError(fmt::format("cannot read {}: {}", path_, last_system_error()));
  undecoded_.resize(kept + count);
  bytes_read_ += count;
  if (bytes_read_ > largest_file_) refuse_size();

  block_.clear();
  position_ = 0;
  if (encoding_.empty()) {
    if (count > 0 && undecoded_.size() < kLongestSignature) return true;
    choose_encoding();
  }
  if (converter_) {
    convert();
  } else {
    std::swap(block_, undecoded_);
  }
  unify_line_ends();
  return count > 0 || !block_.empty();
}

void TextFile::choose_encoding() {
  const auto fits = [&](const Signature& signature) { return signature.fits(undecoded_); };
  if (const auto* archive = std::ranges::find_if(kArchives, fits); archive != std::end(kArchives))
    throw UsageError(
        fmt::format("{}:1: the file is compressed; {} it first", path_, archive->name));
  const auto* found = std::ranges::find_if(kEncodings, fits);
  encoding_ = found == std::end(kEncodings) ? "UTF-8" : found->name;
  if (found == std::end(kEncodings)) return;
  iconv_t converter = iconv_open("UTF-8", found->name);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    throw UsageError(
        fmt::format("{}:1: this system cannot read {}; save the file as UTF-8", path_, encoding_));
  converter_ = {converter, iconv_close};
}

/// Stops before a bad character, and refuses it on the next call, when its line is known.
void TextFile::convert() {
  block_.resize(2 * undecoded_.size());
  char* from = undecoded_.data();
  char* to = block_.data();
  size_t unread = undecoded_.size();
  size_t room = block_.size();
  if (iconv(converter_.get(), &from, &unread, &to, &room) == static_cast<size_t>(-1) &&
      errno == EILSEQ && room == block_.size()) {
    throw UsageError(fmt::format("{}:{}: the file starts as {}, and this line is not", path_,
                                 line_number_ + 1, encoding_));
  }
  block_.resize(block_.size() - room);
  undecoded_.erase(0, undecoded_.size() - unread);
}

void TextFile::unify_line_ends() {
  if (!after_carriage_return_ && block_.find('\r') == std::string::npos) return;
  size_t kept = 0;
  for (const char letter : block_) {
    if (letter != '\n' || !after_carriage_return_) block_[kept++] = letter == '\r' ? '\n' : letter;
    after_carriage_return_ = letter == '\r';
  }
  block_.resize(kept);
}

void TextFile::require_room(int64_t held, int64_t added) const {
  const int64_t longest = is_pipe_ ? std::min(longest_line_, limits::kPipedBytes) : longest_line_;
  // A line that is growing large is measured first, so that refusing it takes little memory.
  const bool grows_large = held <= limits::kPipedBytes && held + added > limits::kPipedBytes &&
                           position_ + added == block_.size();
  if (held + added <= longest && (!grows_large || line_ends_within(longest - held - added))) return;
  throw UsageError(fmt::format("{}:{}: the line is longer than the limit of {}{}", path_,
                               line_number_ + 1, format_size(longest),
                               longest < longest_line_ ? " for a pipe; save it to a file" : ""));
}

/// It counts only in UTF-8, where the file's bytes are the line's.
bool TextFile::line_ends_within(int64_t bytes) const {
  if (converter_ || size_ - bytes_read_ <= bytes) return true;
  std::string ahead(kBlockBytes, '\0');
  for (int64_t offset = 0; offset <= bytes; offset += kBlockBytes) {
    if (pread(file_.get(), ahead.data(), kBlockBytes, bytes_read_ + offset) <= 0) return true;
    const size_t end = std::min(ahead.find('\n'), ahead.find('\r'));
    if (end != std::string::npos) return offset + static_cast<int64_t>(end) <= bytes;
  }
  return false;
}

void TextFile::refuse_size() const {
  throw UsageError(
      fmt::format("{} is larger than the limit of {}", path_, format_size(largest_file_)));
}

std::string read_text(const std::string& path, int64_t largest_file) {
  // UTF-16 may grow by half as it is decoded.
  TextFile file(path, largest_file, 2 * largest_file);
  std::string text;
  text.reserve(file.size());
  for (std::string line; file.read_line(line);) {
    if (file.is_pipe() && std::ssize(text) + std::ssize(line) >= limits::kPipedBytes)
      throw UsageError(
          fmt::format("{} is larger than the limit of {} for a pipe; save it to a file", path,
                      format_size(limits::kPipedBytes)));
    text += line;
    if (file.line_ended()) text += '\n';
  }
  return text;
}

}  // namespace accelbench
