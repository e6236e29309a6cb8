/* libnixl_build.so: descriptors and their lists, which know no agent. */
#include "nixl_descriptors.h"

#include "utils/serdes/serdes.h"

#include <cstdio>
#include <cstring>
#include <map>
#include <stdexcept>

const std::string nixl_null_agent = "NULL_AGENT"; // NOLINT(cert-err58-cpp): too short to allocate

namespace
{
constexpr size_t BLOCK_SIZE = sizeof(nixlBasicDesc);

bool same_block(const nixlBasicDesc &left, const nixlBasicDesc &right)
{
    return left.addr == right.addr && left.len == right.len && left.devId == right.devId;
}

/* The block with which `bytes` start, or all zeros if they are too few. */
nixlBasicDesc head_of(const nixl_blob_t &bytes)
{
    nixlBasicDesc block;
    if (bytes.size() >= BLOCK_SIZE)
        bytes.copy(reinterpret_cast<char *>(&block), BLOCK_SIZE);
    return block;
}

std::string tail_of(const nixl_blob_t &bytes)
{
    return bytes.substr(std::min(bytes.size(), BLOCK_SIZE));
}

std::string line_of(const nixlBasicDesc &block)
{
    return "Desc (" + std::to_string(block.addr) + ", " + std::to_string(block.len) +
           ") from devID " + std::to_string(block.devId);
}

void print_line(const std::string &line)
{
    fwrite(line.data(), 1, line.size(), stdout);
    putchar('\n');
}

/* What a serialised list calls its kind. Other lists cannot be serialised. */
template <class T> constexpr const char *KIND = nullptr;
template <> constexpr const char *KIND<nixlBasicDesc> = "nixlBDList";
template <> constexpr const char *KIND<nixlBlobDesc> = "nixlSDList";
template <> constexpr const char *KIND<nixlStrideDesc> = "nixlStrideDList";

/* A registration list has a field for each descriptor, and the others one field for all. */
template <class T> void put_descs(nixlSerDes &to, const std::vector<T> &descs)
{
    if (!descs.empty())
        to.addBuf("", descs.data(), static_cast<ssize_t>(descs.size() * sizeof(T)));
}

void put_descs(nixlSerDes &to, const std::vector<nixlBlobDesc> &descs)
{
    for (const nixlBlobDesc &desc : descs)
        to.addStr("", desc.serialize());
}

template <class T> void get_descs(nixlSerDes &from, size_t count, std::vector<T> &descs)
{
    ssize_t size = from.getBufLen("");
    if (size <= 0 || size % sizeof(T) || size / sizeof(T) != count)
        return;
    descs.resize(count);
    from.getBuf("", descs.data(), size);
}

void get_descs(nixlSerDes &from, size_t count, std::vector<nixlBlobDesc> &descs)
{
    while (descs.size() < count && from.getBufLen("") >= static_cast<ssize_t>(BLOCK_SIZE))
        descs.emplace_back(from.getStr(""));
    if (descs.size() < count)
        descs.clear();
}
} // namespace

nixlBasicDesc::nixlBasicDesc(const uintptr_t &address, const size_t &length, const uint64_t &device)
    : addr{address}, len{length}, devId{device}
{
}

nixlBasicDesc::nixlBasicDesc(const nixl_blob_t &bytes)
    : nixlBasicDesc(bytes.size() == BLOCK_SIZE ? head_of(bytes) : nixlBasicDesc())
{
}

bool nixlBasicDesc::overlaps(const nixlBasicDesc &other) const
{
    auto ends_after_start = [](const nixlBasicDesc &one, const nixlBasicDesc &two) {
        return one.addr > two.addr || one.len > two.addr - one.addr;
    };
    return devId == other.devId && ends_after_start(*this, other) && ends_after_start(other, *this);
}

nixl_blob_t nixlBasicDesc::serialize() const
{
    return nixlSerDes::_bytesToString(this, BLOCK_SIZE);
}

void nixlBasicDesc::print(const std::string &suffix) const
{
    print_line(line_of(*this) + suffix);
}

nixlBlobDesc::nixlBlobDesc(const uintptr_t &address, const size_t &length, const uint64_t &device,
                           const nixl_blob_t &metadata)
    : nixlBlobDesc({address, length, device}, metadata)
{
}

nixlBlobDesc::nixlBlobDesc(const nixlBasicDesc &block, const nixl_blob_t &metadata)
    : nixlBasicDesc(block), metaInfo(metadata)
{
}

nixlBlobDesc::nixlBlobDesc(const nixl_blob_t &bytes) : nixlBlobDesc(head_of(bytes), tail_of(bytes))
{
}

nixl_blob_t nixlBlobDesc::serialize() const
{
    return nixlBasicDesc::serialize().append(metaInfo);
}

void nixlBlobDesc::print(const std::string &suffix) const
{
    print_line(line_of(*this) + ", Metadata: " + metaInfo + suffix);
}

nixlRemoteDesc::nixlRemoteDesc(uintptr_t address, size_t length, uint64_t device,
                               const std::string &agent)
    : nixlRemoteDesc({address, length, device}, agent)
{
}

nixlRemoteDesc::nixlRemoteDesc(const nixlBasicDesc &block, const std::string &agent)
    : nixlBasicDesc(block), remoteAgent(agent)
{
}

nixlRemoteDesc::nixlRemoteDesc(const nixl_blob_t &bytes)
    : nixlRemoteDesc(head_of(bytes), tail_of(bytes))
{
}

nixl_blob_t nixlRemoteDesc::serialize() const
{
    return nixlBasicDesc::serialize().append(remoteAgent);
}

bool operator==(const nixlBasicDesc &left, const nixlBasicDesc &right)
{
    return same_block(left, right);
}

bool operator!=(const nixlBasicDesc &left, const nixlBasicDesc &right)
{
    return !same_block(left, right);
}

bool operator==(const nixlBlobDesc &left, const nixlBlobDesc &right)
{
    return same_block(left, right) && left.metaInfo == right.metaInfo;
}

bool operator==(const nixlRemoteDesc &left, const nixlRemoteDesc &right)
{
    return same_block(left, right) && left.remoteAgent == right.remoteAgent;
}

template <class T>
nixlDescList<T>::nixlDescList(const nixl_mem_t &memory, const int &size) : type{memory}, descs(size)
{
}

template <class T> nixlDescList<T>::nixlDescList(nixlSerDes *from)
{
    if constexpr (KIND<T> != nullptr) {
        uint32_t memory;
        size_t count;
        if (!from || from->getStr("nixlDList") != KIND<T> ||
            from->getBuf("t", &memory, sizeof(memory)) != NIXL_SUCCESS || memory > FILE_SEG ||
            from->getBuf("n", &count, sizeof(count)) != NIXL_SUCCESS)
            return;
        type = static_cast<nixl_mem_t>(memory);
        get_descs(*from, count, descs);
    }
}

template <class T> nixl_status_t nixlDescList<T>::serialize(nixlSerDes *to) const
{
    if constexpr (KIND<T> != nullptr) {
        if (to) {
            size_t count = descs.size();
            to->addStr("nixlDList", KIND<T>);
            to->addBuf("t", &type, sizeof(type));
            to->addBuf("n", &count, sizeof(count));
            put_descs(*to, descs);
            return NIXL_SUCCESS;
        }
    }
    return NIXL_ERR_INVALID_PARAM;
}

template <class T> void nixlDescList<T>::resize(const size_t &count)
{
    descs.resize(count);
}

template <class T> void nixlDescList<T>::addDesc(const T &desc)
{
    descs.push_back(desc);
}

template <class T> void nixlDescList<T>::remDesc(const int &index)
{
    if (index < 0 || index >= descCount())
        throw std::out_of_range("the list has no descriptor " + std::to_string(index));
    descs.erase(descs.begin() + index);
}

template <class T> int nixlDescList<T>::getIndex(const nixlBasicDesc &block) const
{
    for (int i = 0; i < descCount(); i++) {
        if (same_block(block, descs[i]))
            return i;
    }
    return NIXL_ERR_NOT_FOUND;
}

template <class T> nixl_xfer_dlist_t nixlDescList<T>::trim() const
{
    nixl_xfer_dlist_t blocks(type, descCount());
    std::copy(begin(), end(), blocks.begin());
    return blocks;
}

template <class T> std::string nixlDescList<T>::to_string(bool compact) const
{
    std::string text = "DescList of mem type " + std::to_string(type);
    std::map<size_t, size_t> by_length;
    for (const T &desc : descs) {
        if (compact)
            by_length[desc.len]++;
        else
            text.append("\n    ").append(line_of(desc));
    }
    if (!compact)
        return text;
    text += " count=" + std::to_string(descs.size()) + " content={";
    for (auto [length, count] : by_length) {
        text += text.back() == '{' ? "" : ", ";
        text += std::to_string(length) + ':' + std::to_string(count);
    }
    return text + '}';
}

template <class T> void nixlDescList<T>::print() const
{
    print_line(to_string());
}

template <class T> bool operator==(const nixlDescList<T> &left, const nixlDescList<T> &right)
{
    return left.getType() == right.getType() &&
           std::equal(left.begin(), left.end(), right.begin(), right.end());
}

template class nixlDescList<nixlBasicDesc>;
template class nixlDescList<nixlBlobDesc>;
template class nixlDescList<nixlRemoteDesc>;
template class nixlDescList<nixlStrideDesc>;
template bool operator==(const nixl_xfer_dlist_t &, const nixl_xfer_dlist_t &);
template bool operator==(const nixl_reg_dlist_t &, const nixl_reg_dlist_t &);
template bool operator==(const nixl_remote_dlist_t &, const nixl_remote_dlist_t &);
template bool operator==(const nixl_stride_dlist_t &, const nixl_stride_dlist_t &);
