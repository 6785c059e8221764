// What stored files are made of, and the cache on disk.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <thread>

#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/base/json.h"
#include "engine/storage/checksum.h"
#include "engine/storage/disk_cache.h"

namespace zentf::test {
namespace {

namespace fs = std::filesystem;

TEST(Hash, IsTheSpecificationsXxh64) {
  EXPECT_EQ(Xxh64(""), 0xEF46DB3751D8E999);
  EXPECT_EQ(Xxh64("abc"), 0x44BC2CF5AD770999);
  EXPECT_EQ(Xxh64("Nobody inspects the spammish repetition"), 0xFBCEA83C8A378BF1);
  EXPECT_EQ(Xxh64("xxhash", 20141025), 0xB559B98D844E0635);
}

TEST(JsonText, ComesBackAsItWent) {
  constexpr std::string_view kText = R"({"a":[1,-2,0.5,true,null,{}],"b\"":"\\ é"})";
  const Json json = Json::Parse(kText);
  EXPECT_EQ(json["a"].items()[1].integer(), -2);
  EXPECT_EQ(json["b\""].string(), "\\ é");
  EXPECT_EQ(Json::Parse(json.Text()).Text(), json.Text());
  EXPECT_EQ(Json::Parse(R"("\u00e9\ud83d\ude00\n")").string(), "é😀\n");
}

TEST(JsonText, IsRejectedIfItIsMalformedOrTooDeep) {
  for (const char* text : {"", "{", "[1,]", "{\"a\"}", "\"\\u12\"", "\"a", "1 2", "tru", "-"})
    EXPECT_THROW(Json::Parse(text), InvalidArgument) << text;
  EXPECT_THROW(Json::Parse(std::string(100000, '[')), InvalidArgument);
  EXPECT_THROW(Json::Parse("[]")["a"], InvalidArgument);
}

class Cache : public testing::Test {
 protected:
  static constexpr int64_t kEntryBytes = 1000 + storage::kChecksumBytes;

  void SetUp() override { ASSERT_NE(mkdtemp(parent_.data()), nullptr); }
  void TearDown() override { fs::remove_all(parent_); }

  fs::path Folder() const { return fs::path(parent_) / "made/here"; }
  storage::DiskCache NewProcess(int64_t entries = 100) const {
    return {Folder(), entries * kEntryBytes};
  }
  std::vector<fs::path> Files() const { return {fs::directory_iterator(Folder()), {}}; }

  // The entry for a key has its first letter a thousand times.
  static std::shared_ptr<const storage::Mapping> Add(storage::DiskCache& cache,
                                                     std::string_view key) {
    const std::string letters(1000, key[0]);
    return cache.Add(Caller(1).context(), key, std::vector<std::string_view>{letters});
  }
  void AddInNewProcess(std::string_view key, int64_t entries = 100) const {
    storage::DiskCache cache = NewProcess(entries);
    ASSERT_NE(Add(cache, key), nullptr);
  }
  bool Has(std::string_view key) const {
    const auto entry = NewProcess().Find(Caller(1).context(), key);
    EXPECT_TRUE(!entry || entry->bytes().starts_with(std::string(1000, key[0])));
    return entry != nullptr;
  }
  void MakeAllOlder() const {
    for (const fs::path& file : Files())
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  }

 private:
  std::string parent_ = testing::TempDir() + "cache.XXXXXX";
};

TEST_F(Cache, KeepsAnEntryPrivatelyForTheNextProcess) {
  EXPECT_FALSE(Has("a"));
  AddInNewProcess("a");
  EXPECT_TRUE(Has("a"));
  EXPECT_FALSE(Has("b"));
  ASSERT_EQ(Files().size(), 1);
  EXPECT_EQ(fs::status(Files()[0]).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Cache, DropsAnEntryThatIsCutDamagedOrOpenToOthers) {
  const std::function<void(const fs::path&)> harms[] = {
      [](const fs::path& file) { fs::resize_file(file, 0); },
      [](const fs::path& file) { fs::resize_file(file, kEntryBytes - 1); },
      [](const fs::path& file) { std::fstream(file).seekp(500).put('x'); },
      [](const fs::path& file) { fs::permissions(file, fs::perms::all); }};
  for (const auto& harm : harms) {
    AddInNewProcess("a");
    harm(Files()[0]);
    EXPECT_FALSE(Has("a"));
    EXPECT_TRUE(Files().empty());
  }
}

TEST_F(Cache, EvictsWhatWasUsedLongestAgoAndNothingOfTheUsers) {
  for (const char* key : {"a", "b", "c"}) {
    AddInNewProcess(key, 3);
    std::ofstream(Folder() / "notes.txt") << std::string(5000, 'n');
    MakeAllOlder();
  }
  EXPECT_TRUE(Has("a"));
  AddInNewProcess("d", 3);
  EXPECT_FALSE(Has("b"));
  EXPECT_TRUE(Has("a") && Has("c") && Has("d") && fs::exists(Folder() / "notes.txt"));
}

TEST_F(Cache, AModelThatIsTooLargeKeepsItsFirstEntries) {
  storage::DiskCache cache = NewProcess(2);
  EXPECT_TRUE(Add(cache, "a") && Add(cache, "b"));
  EXPECT_EQ(Add(cache, "c"), nullptr);
  EXPECT_TRUE(Has("a") && Has("b"));
}

TEST_F(Cache, AMappedEntryOutlivesItsFile) {
  storage::DiskCache cache = NewProcess();
  const auto entry = Add(cache, "a");
  fs::remove_all(Folder());
  EXPECT_EQ(entry->bytes().substr(0, 1000), std::string(1000, 'a'));
}

TEST_F(Cache, WhatIsSpilledHasNoNameAndComesBackAfterItsRelease) {
  std::string bytes(3 << 20, 'a');
  bytes.back() = 'z';
  const auto spilled = NewProcess(1).Spill(bytes);
  ASSERT_NE(spilled, nullptr);
  EXPECT_TRUE(Files().empty());
  std::string copy(bytes.size(), ' ');
  spilled->CopyTo(copy.data());
  EXPECT_TRUE(copy == bytes && spilled->bytes() == bytes);
  EXPECT_EQ(NewProcess().Spill("too few"), nullptr);
}

TEST_F(Cache, WorkersThatStartTogetherLeaveOneEntry) {
  std::vector<std::jthread> workers;
  for (int i = 0; i < 8; ++i) workers.emplace_back([this] { AddInNewProcess("a"); });
  workers.clear();
  EXPECT_TRUE(Has("a"));
  EXPECT_EQ(Files().size(), 1);
}

TEST_F(Cache, HasNothingToGiveIfItsFolderCannotBeMade) {
  std::ofstream(Folder().parent_path()) << "a file";
  storage::DiskCache cache = NewProcess();
  EXPECT_EQ(Add(cache, "a"), nullptr);
  EXPECT_FALSE(Has("a"));
  EXPECT_EQ(cache.Spill(std::string(1 << 20, 'a')), nullptr);
}

}  // namespace
}  // namespace zentf::test
