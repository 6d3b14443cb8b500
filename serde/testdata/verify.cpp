// Reads messages, each after its length, and prints whether the C++ verifier
// takes each as an All and as an Extra.
#include <cstdio>
#include <vector>

#include "fixture_generated.h"

template <typename T>
static void judge(const std::vector<uint8_t> &buf) {
  flatbuffers::Verifier verifier(buf.data(), buf.size());
  putchar(verifier.VerifyBuffer<T>(nullptr) ? '1' : '0');
}

int main() {
  for (uint32_t size; fread(&size, sizeof size, 1, stdin) == 1;) {
    std::vector<uint8_t> buf(size);
    if (fread(buf.data(), 1, size, stdin) != size) return 1;
    judge<fixture::All>(buf);
    judge<fixture::Extra>(buf);
  }
}
