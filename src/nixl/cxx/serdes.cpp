/* libserdes.so. The format is the envelope of docs/formats.md. */
#include "utils/serdes/serdes.h"

#include <cstring>
#include <string_view>

namespace
{
constexpr std::string_view MAGIC = "nixlSerDes|";

/* The contents of the field with which `rest` starts, if that is whole and has the tag. */
std::optional<std::string_view> next_field(std::string_view rest, std::string_view tag)
{
    uint64_t size;
    if (!rest.starts_with(tag) || rest.size() - tag.size() < sizeof(size))
        return std::nullopt;
    memcpy(&size, rest.data() + tag.size(), sizeof(size));
    rest.remove_prefix(tag.size() + sizeof(size));
    return size < rest.size() ? std::optional(rest.substr(0, size)) : std::nullopt;
}

ssize_t space_of(const std::string &tag, size_t size)
{
    return static_cast<ssize_t>(tag.size() + sizeof(uint64_t) + size + 1);
}
} // namespace

nixlSerDes::nixlSerDes() : fields(MAGIC), position(MAGIC.size())
{
}

nixl_status_t nixlSerDes::addBuf(const std::string &tag, const void *bytes, ssize_t size)
{
    if (size < 0 || (size && !bytes))
        return NIXL_ERR_INVALID_PARAM;
    fields.append(tag).append(reinterpret_cast<const char *>(&size), sizeof(size));
    fields.append(static_cast<const char *>(bytes), size).push_back('|');
    return NIXL_SUCCESS;
}

nixl_status_t nixlSerDes::addStr(const std::string &tag, const std::string &text)
{
    return addBuf(tag, text.data(), std::ssize(text));
}

std::string nixlSerDes::exportStr() const
{
    return fields;
}

nixl_status_t nixlSerDes::importStr(const std::string &exported)
{
    if (!exported.starts_with(MAGIC))
        return NIXL_ERR_MISMATCH;
    fields = exported;
    position = MAGIC.size();
    return NIXL_SUCCESS;
}

ssize_t nixlSerDes::getBufLen(const std::string &tag) const
{
    auto field = next_field(std::string_view(fields).substr(position), tag);
    return field ? std::ssize(*field) : -1;
}

nixl_status_t nixlSerDes::getBuf(const std::string &tag, void *bytes, ssize_t size)
{
    auto field = next_field(std::string_view(fields).substr(position), tag);
    if (!field || std::ssize(*field) != size)
        return NIXL_ERR_MISMATCH;
    field->copy(static_cast<char *>(bytes), size);
    position += space_of(tag, size);
    return NIXL_SUCCESS;
}

std::string nixlSerDes::getStr(const std::string &tag)
{
    auto field = next_field(std::string_view(fields).substr(position), tag);
    if (field)
        position += space_of(tag, field->size());
    return std::string(field.value_or(""));
}

std::string nixlSerDes::_bytesToString(const void *bytes, ssize_t size)
{
    return {static_cast<const char *>(bytes), static_cast<size_t>(size)};
}

void nixlSerDes::_stringToBytes(void *bytes, const std::string &text, ssize_t size)
{
    text.copy(static_cast<char *>(bytes), size);
}
