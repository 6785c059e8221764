#include "engine/base/build_id.h"

#include <link.h>

#include <cstring>
#include <random>
#include <span>

#include "engine/base/dims.h"
#include "engine/base/text.h"

// The linker puts this at the start of the library or program that holds this file.
extern "C" [[gnu::visibility("hidden")]] const ElfW(Ehdr) __ehdr_start;

namespace zentf {
namespace {

std::string ReadBuildId() {
  const char* image = reinterpret_cast<const char*>(&__ehdr_start);
  const std::span segments(reinterpret_cast<const ElfW(Phdr)*>(image + __ehdr_start.e_phoff),
                           __ehdr_start.e_phnum);
  for (const ElfW(Phdr) & segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    const char* notes = image + segment.p_vaddr;
    for (const char* next = notes; next < notes + segment.p_memsz;) {
      ElfW(Nhdr) note;
      std::memcpy(&note, next, sizeof(note));
      const char* contents = next + sizeof(note) + RoundUp(note.n_namesz, 4);
      if (note.n_type == NT_GNU_BUILD_ID) return {contents, note.n_descsz};
      next = contents + RoundUp(note.n_descsz, 4);
    }
  }
  std::random_device random;
  return StrCat(random(), " ", random());
}

}  // namespace

const std::string& BuildId() {
  static const std::string& id = *new std::string(ReadBuildId());
  return id;
}

}  // namespace zentf
