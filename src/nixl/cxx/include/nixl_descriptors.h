/* Descriptors and lists of them, from libnixl_build.so. The layouts, and the order of the virtual
 * functions, are those of NIXL 1.5.2. */
#ifndef TOWLINE_NIXL_DESCRIPTORS_H
#define TOWLINE_NIXL_DESCRIPTORS_H

#include "nixl_types.h"

#include <algorithm>
#include <tuple>
#include <utility>

// NOLINTBEGIN(misc-non-private-member-variables-in-classes): callers set the members

/* A block of memory or storage. In storage, `addr` is an offset. */
class nixlBasicDesc
{
  public:
    uintptr_t addr = 0;
    size_t len = 0;
    uint64_t devId = 0;

    /* Not defaulted, so that the class has a constructor of its own, as NIXL's has. */
    nixlBasicDesc()
    {
    }
    nixlBasicDesc(const uintptr_t &address, const size_t &length, const uint64_t &device);

    /* Reads what serialize() gave. Bytes of another length give all zeros. */
    nixlBasicDesc(const nixl_blob_t &bytes);

    /* By device, then address, then length. */
    bool operator<(const nixlBasicDesc &other) const noexcept
    {
        return std::tie(devId, addr, len) < std::tie(other.devId, other.addr, other.len);
    }

    /* Whether all of `inner` lies in this block. */
    bool covers(const nixlBasicDesc &inner) const noexcept
    {
        return inner.devId == devId && inner.addr >= addr && inner.len <= len &&
               inner.addr - addr <= len - inner.len;
    }

    bool overlaps(const nixlBasicDesc &other) const;
    nixl_blob_t serialize() const;

    /* Writes a line to standard output. */
    void print(const std::string &suffix) const;
};

/* A block to register. `metaInfo` is the path of a file or the key of an object. */
class nixlBlobDesc : public nixlBasicDesc
{
  public:
    nixl_blob_t metaInfo;

    using nixlBasicDesc::nixlBasicDesc;
    nixlBlobDesc(const uintptr_t &address, const size_t &length, const uint64_t &device,
                 const nixl_blob_t &metadata);
    nixlBlobDesc(const nixlBasicDesc &block, const nixl_blob_t &metadata);

    /* Reads what serialize() gave. Too few bytes give all zeros. */
    nixlBlobDesc(const nixl_blob_t &bytes);

    nixl_blob_t serialize() const;
    void print(const std::string &suffix) const;
};

/* A block, and the agent that has it. */
struct nixlRemoteDesc : nixlBasicDesc {
    std::string remoteAgent;

    using nixlBasicDesc::nixlBasicDesc;
    nixlRemoteDesc(uintptr_t address, size_t length, uint64_t device, const std::string &agent);
    nixlRemoteDesc(const nixlBasicDesc &block, const std::string &agent);

    /* Reads what serialize() gave. Too few bytes give all zeros. */
    explicit nixlRemoteDesc(const nixl_blob_t &bytes);

    nixl_blob_t serialize() const;
};

/* `count` blocks of `len` bytes that start `stride` bytes apart. */
struct nixlStrideDesc : nixlBasicDesc {
    size_t stride = 0;
    size_t count = 0;

    using nixlBasicDesc::nixlBasicDesc;
    nixlStrideDesc() = default;
    nixlStrideDesc(const uintptr_t &address, const size_t &length, const uint64_t &device,
                   const size_t &step, const size_t &blocks)
        : nixlBasicDesc(address, length, device), stride{step}, count{blocks}
    {
    }
};

bool operator==(const nixlBasicDesc &left, const nixlBasicDesc &right);
bool operator!=(const nixlBasicDesc &left, const nixlBasicDesc &right);
bool operator==(const nixlBlobDesc &left, const nixlBlobDesc &right);
bool operator==(const nixlRemoteDesc &left, const nixlRemoteDesc &right);

inline bool operator==(const nixlStrideDesc &left, const nixlStrideDesc &right)
{
    return std::tie(left.addr, left.len, left.devId, left.stride, left.count) ==
           std::tie(right.addr, right.len, right.devId, right.stride, right.count);
}

inline bool operator!=(const nixlStrideDesc &left, const nixlStrideDesc &right)
{
    return !(left == right);
}

/* Descriptors of one type of memory. `T` is one of the four classes above. */
template <class T> class nixlDescList
{
  protected:
    nixl_mem_t type = DRAM_SEG;
    std::vector<T> descs;

  public:
    /* Starts with `size` descriptors of all zeros. */
    nixlDescList(const nixl_mem_t &memory, const int &size = 0);

    /* Reads what serialize() wrote. Anything else gives an empty list. */
    nixlDescList(nixlSerDes *from);

    nixlDescList(const nixlDescList &) = default;
    nixlDescList &operator=(const nixlDescList &) = default;

    virtual ~nixlDescList() = default;
    virtual void resize(const size_t &count);
    virtual void addDesc(const T &desc);

    /* The index of the first descriptor with that block, or NIXL_ERR_NOT_FOUND. */
    virtual int getIndex(const nixlBasicDesc &block) const;

    /* Throws std::out_of_range if there is no such descriptor. */
    void remDesc(const int &index);

    /* The blocks alone. */
    nixlDescList<nixlBasicDesc> trim() const;

    /* NIXL_ERR_INVALID_PARAM for a list of nixlRemoteDesc. */
    nixl_status_t serialize(nixlSerDes *to) const;

    /* A line for each block or, if `compact`, how many blocks there are of each length. */
    std::string to_string(bool compact = false) const;
    void print() const;

    template <class... Args> T &emplace(Args &&...args)
    {
        return descs.emplace_back(std::forward<Args>(args)...);
    }
    void reserve(size_t count)
    {
        descs.reserve(count);
    }
    void clear()
    {
        descs.clear();
    }

    nixl_mem_t getType() const
    {
        return type;
    }
    int descCount() const
    {
        return static_cast<int>(descs.size());
    }
    bool isEmpty() const noexcept
    {
        return descs.empty();
    }

    /* The index is not checked. */
    T &operator[](size_t index)
    {
        return descs[index];
    }
    const T &operator[](size_t index) const
    {
        return descs[index];
    }

    auto begin() -> typename std::vector<T>::iterator
    {
        return descs.begin();
    }
    auto end() -> typename std::vector<T>::iterator
    {
        return descs.end();
    }
    auto begin() const -> typename std::vector<T>::const_iterator
    {
        return descs.begin();
    }
    auto end() const -> typename std::vector<T>::const_iterator
    {
        return descs.end();
    }
};

// NOLINTEND(misc-non-private-member-variables-in-classes)

template <class T> bool operator==(const nixlDescList<T> &left, const nixlDescList<T> &right);

using nixl_xfer_dlist_t = nixlDescList<nixlBasicDesc>;
using nixl_local_dlist_t = nixlDescList<nixlBasicDesc>;
using nixl_reg_dlist_t = nixlDescList<nixlBlobDesc>;
using nixl_remote_dlist_t = nixlDescList<nixlRemoteDesc>;
using nixl_stride_dlist_t = nixlDescList<nixlStrideDesc>;

#endif
