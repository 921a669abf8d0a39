#include "backends/pjrt/key_value_store.hpp"

#include <algorithm>
#include <cstring>
#include <future>

namespace accelbench::pjrt {

void KeyValueStore::offer_to(PJRT_Client_Create_Args& args) {
  args.kv_get_callback = get<PJRT_KeyValueGetCallback_Args>;
  args.kv_try_get_callback = get<PJRT_KeyValueTryGetCallback_Args>;
  args.kv_put_callback = put;
  args.kv_get_user_arg = args.kv_try_get_user_arg = args.kv_put_user_arg = this;
}

template <typename Args>
PJRT_Error* KeyValueStore::get(Args* args) {
  auto& store = *static_cast<KeyValueStore*>(args->user_arg);
  const std::string key(args->key, args->key_size);
  std::unique_lock lock(store.mutex_);
  PJRT_Error_Code absence = PJRT_Error_Code_NOT_FOUND;
  if constexpr (requires { args->timeout_in_ms; }) {
    absence = PJRT_Error_Code_DEADLINE_EXCEEDED;
    // A timeout past the range of the field arrives as a negative one.
    const std::chrono::milliseconds timeout(args->timeout_in_ms < 0 ? INT32_MAX
                                                                    : args->timeout_in_ms);
    store.changed_.wait_for(lock, timeout, [&] { return store.values_.contains(key); });
  }
  const auto found = store.values_.find(key);
  if (found == store.values_.end()) {
    const std::string message = "no rank has put " + key;
    return (*args->callback_error)(absence, message.data(), message.size());
  }
  args->value_size = found->second.size();
  args->value = new char[args->value_size];
  std::ranges::copy(found->second, args->value);
  args->value_deleter_callback = [](auto* value) { delete[] value; };
  return nullptr;
}

PJRT_Error* KeyValueStore::put(PJRT_KeyValuePutCallback_Args* args) {
  auto& store = *static_cast<KeyValueStore*>(args->user_arg);
  const std::string key(args->key, args->key_size);
  const std::string value(args->value, args->value_size);
  const std::lock_guard lock(store.mutex_);
  store.values_[key] = value;
  for (const std::string& text : {key, value}) {
    const size_t length = text.size();
    store.log_.append(reinterpret_cast<const char*>(&length), sizeof length).append(text);
  }
  store.changed_.notify_all();
  return nullptr;
}

bool KeyValueStore::trade(const std::vector<int>& members, bool has_ended) {
  struct Header {
    int64_t bytes;
    int64_t has_ended;
  };
  struct Partner {
    int rank;
    std::string sent;
    Header own;
    Header theirs{};
    std::string received;
  };
  std::vector<Partner> partners;
  {
    const std::lock_guard lock(mutex_);
    for (const int rank : members) {
      if (rank == ranks_->rank()) continue;
      const std::string news = log_.substr(std::exchange(sent_[rank], log_.size()));
      partners.push_back({rank, news, {std::ssize(news), has_ended ? 1 : 0}});
    }
  }
  std::vector<HostSend> sends(partners.size());
  std::vector<HostReceive> receives(partners.size());
  for (size_t i = 0; i < partners.size(); ++i) {
    sends[i] = {partners[i].rank, &partners[i].own, sizeof(Header)};
    receives[i] = {partners[i].rank, &partners[i].theirs, sizeof(Header)};
  }
  ranks_->send_receive(sends, receives);
  for (size_t i = 0; i < partners.size(); ++i) {
    Partner& partner = partners[i];
    partner.received.resize(partner.theirs.bytes);
    sends[i] = {partner.rank, partner.sent.data(), partner.own.bytes};
    receives[i] = {partner.rank, partner.received.data(), partner.theirs.bytes};
    has_ended = has_ended && partner.theirs.has_ended != 0;
  }
  ranks_->send_receive(sends, receives);

  const std::lock_guard lock(mutex_);
  for (const Partner& partner : partners) {
    std::string_view rest = partner.received;
    const auto take = [&] {
      size_t length = 0;
      std::memcpy(&length, rest.data(), sizeof length);
      const std::string_view text = rest.substr(sizeof length, length);
      rest.remove_prefix(sizeof length + length);
      return std::string(text);
    };
    while (!rest.empty()) {
      const std::string key = take();
      values_[key] = take();
    }
  }
  changed_.notify_all();
  return has_ended;
}

void KeyValueStore::serve_while(const std::vector<int>& members,
                                const std::function<void()>& work) {
  constexpr std::chrono::milliseconds kBetweenSwaps(5);
  std::future<void> ended = std::async(std::launch::async, work);
  while (!trade(members, ended.wait_for(kBetweenSwaps) == std::future_status::ready)) {
  }
  ended.get();
}

}  // namespace accelbench::pjrt
