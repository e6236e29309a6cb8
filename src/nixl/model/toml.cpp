/* This file is C++ because toml++ is. NIXL uses that parser too, so both accept the same files. */
#include "nixl/model/toml.h"

#include <cstdio>
#include <map>
#include <memory>
#include <string>

#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

struct nx_toml {
    std::map<std::string, std::string, std::less<>> values;
};

static std::string scalar_text(const toml::node &node)
{
    if (const auto *text = node.as_string())
        return text->get();
    if (const auto *flag = node.as_boolean())
        return flag->get() ? "true" : "false";
    if (const auto *number = node.as_integer())
        return std::to_string(number->get());
    if (const auto *number = node.as_floating_point())
        return std::to_string(number->get());
    if (const auto *time = node.as_time()) {
        const toml::time &at = time->get();
        return std::to_string(((at.hour * 60 + at.minute) * 60 + at.second) * 1000U +
                              at.nanosecond / 1000000);
    }
    return "(a table, a date or nested arrays)"; /* which the setting's own parser then refuses */
}

static std::string text_of(const toml::node &node)
{
    if (!node.is_array())
        return scalar_text(node);
    std::string joined;
    for (const toml::node &item : *node.as_array())
        joined.append(joined.empty() ? "" : ",").append(scalar_text(item));
    return joined;
}

tow_status nx_toml_read(const char *path, struct nx_toml **file, char *cause, size_t cause_size)
{
    try {
        auto read = std::make_unique<nx_toml>();
        for (const auto &[key, node] : toml::parse_file(path))
            read->values.emplace(key.str(), text_of(node));
        *file = read.release();
        return TOW_OK;
    } catch (const toml::parse_error &error) {
        snprintf(cause, cause_size, "line %u: %s", error.source().begin.line, error.what());
        return TOW_ERR_INVALID;
    } catch (const std::exception &error) {
        snprintf(cause, cause_size, "%s", error.what());
        return TOW_ERR_NO_MEMORY;
    }
}

const char *nx_toml_find(const struct nx_toml *file, const char *key)
{
    auto found = file->values.find(key);
    return found == file->values.end() ? nullptr : found->second.c_str();
}
