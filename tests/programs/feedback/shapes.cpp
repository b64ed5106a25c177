// A virtual call that mostly has one target, a template, a lambda and a function with internal linkage.
#include <cstdlib>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <vector>

struct Shape {
    virtual ~Shape() = default;
    virtual double area(double scale) const = 0;
};

template <int Sides> struct Polygon : Shape {
    double area(double scale) const override {
        return ((((scale * 0.5 + Sides) * 0.25 + 1) * 0.125 + 2) * 0.75 + 3) * 0.375;
    }
};

namespace {
__attribute__((noinline)) double total(const std::vector<std::unique_ptr<Shape>> &shapes, double first) {
    if (shapes.empty()) throw std::invalid_argument("no shapes");
    return std::accumulate(shapes.begin(), shapes.end(), first,
                           [](double sum, const auto &shape) { return sum + 1 / shape->area(sum); });
}
}

int main(int, char **words) {
    std::vector<std::unique_ptr<Shape>> shapes;
    for (int i = 0; i < 1000; i++) {
        shapes.emplace_back(i < 900 ? static_cast<Shape *>(new Polygon<4>) : new Polygon<3>);
    }
    double sum = 0;
    for (int i = std::atoi(words[1]) / 200; i > 0; i--) sum = total(shapes, sum);
    return sum < 0;
}
