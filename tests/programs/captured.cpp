// Methods, classes and exceptions for --args.
#include <cstdio>
#include <stdexcept>
#include <string>

static volatile long sink;
enum class Level : unsigned char { low, high = 200 };

struct Base { virtual ~Base() {} };
struct Store : virtual Base {
    long size;
    __attribute__((noinline)) explicit Store(long first);
    std::string name(std::string prefix, int number) const;
    static Level judge(const long &amount, Level least);
};
Store::Store(long first) : size(first) { sink = first; }
__attribute__((noinline)) std::string Store::name(std::string prefix, int number) const {
    return prefix + std::to_string(size + number);
}
__attribute__((noinline)) Level Store::judge(const long &amount, Level least) {
    return amount > 5 ? Level::high : least;
}

template <class... Rest>
__attribute__((noinline)) int sum(int first, Rest... rest) { return (first + ... + rest); }

__attribute__((noinline)) int fail(int depth) {
    std::string guard(40, 'x');
    if (!depth) throw std::runtime_error(guard);
    return sink = fail(depth - 1);
}

__attribute__((noinline)) std::string label(int number) { return std::to_string(number); }

int main(int count, char **) {
    Store store(count + 6);
    sink = store.name("a", count).size() + (int)Store::judge(store.size, Level(count - 1));
    sink = sum(count, count + 1, count + 2L) + label(count).size();
    try {
        fail(count);
    } catch (const std::exception &) {
        sink = sum(count);
    }
    printf("%p %p\n", (void *)&store, (void *)&store.size);
}
