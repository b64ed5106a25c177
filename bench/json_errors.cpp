// Parses and walks JSON documents with nlohmann's library. One in four is cut short, so the parser throws.
#include <cstdio>
#include <cstdlib>
#include <nlohmann/json.hpp>

int main(int, char **words) {
    size_t bytes = 0, errors = 0;
    for (int round = 0; round < atoi(words[1]); round++) {
        nlohmann::json made;
        for (int i = 0; i < 40; i++)
            made["item " + std::to_string(i * round % 97)] = {
                {"id", i}, {"price", i / 7.0}, {"tags", {"a", "b"}}};
        std::string text = made.dump();
        if (round % 4 == 0) text.resize(round % text.size());
        try {
            bytes += nlohmann::json::parse(text).flatten().dump().size();
        } catch (const nlohmann::json::parse_error &error) {
            errors += error.byte;
        }
    }
    printf("%zu %zu\n", bytes, errors);
}
