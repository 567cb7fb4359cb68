// A library in ORT's style, to be named with its symbols and without.
#include <cstdio>
#include <functional>

#define ENFORCE(ok) if (__builtin_expect(!(ok), 0)) shop::Fail(__FILE__, __LINE__, __PRETTY_FUNCTION__)
#define OWN __attribute__((noipa))

namespace shop {
OWN void Fail(const char* file, int line, const char* function) { std::printf("%s %d %s", file, line, function); }

struct Kernel {
  virtual int Compute(int) = 0;
};
struct Checked : Kernel {
  OWN int Compute(int x) override { ENFORCE(x > 1); return x * 3; }
};
struct Silent : Kernel {
  OWN int Compute(int x) override { return x * 5; }
};
OWN int Validate(int x) { ENFORCE(x != 7); return x + 11; }
OWN int Caller(int x) { return Validate(x * 13) + 17; }
OWN std::function<int(int)> Split(int y) { return [y](int x) { return x * y + 19; }; }
}  // namespace shop

extern "C" __attribute__((visibility("default"))) shop::Kernel* exported(int x) {
  if (shop::Split(x)(x) + shop::Caller(x)) return new shop::Checked;
  return new shop::Silent;
}
