/* usage: nixl_cxx_script SEED FILE
 * Makes a sequence of calls, valid and invalid, that depends on the seed alone, and prints what
 * each gave. It steers clear of the differences that are documented. The first line names the
 * library. */
#include <nixl.h>
#include <utils/common/nixl_time.h>
#include <utils/serdes/serdes.h>

#include <cstdio>
#include <dlfcn.h>
#include <fcntl.h>
#include <set>
#include <stdexcept>
#include <unistd.h>

namespace
{
using std::string;
constexpr size_t REGION = 1 << 16, REGIONS = 4, PAGE = 4096;

uint64_t seed;

size_t below(size_t bound)
{
    seed = seed * 6364136223846793005 + 1442695040888963407;
    return (seed >> 33) % bound;
}

bool rarely()
{
    return below(12) == 0;
}

string noise(size_t size)
{
    string bytes(size, 0);
    for (char &byte : bytes)
        byte = static_cast<char>(below(256));
    return bytes;
}

/* `count` different numbers below `bound`. */
std::vector<int> sample(size_t count, size_t bound)
{
    std::vector<int> picks;
    while (picks.size() < count) {
        int pick = static_cast<int>(below(bound));
        if (std::find(picks.begin(), picks.end(), pick) == picks.end())
            picks.push_back(pick);
    }
    return picks;
}

template <class... Numbers> void show(const char *what, Numbers... numbers)
{
    printf("> %s", what);
    (printf(" %lld", static_cast<long long>(numbers)), ...);
    putchar('\n');
}

size_t digest(const string &bytes)
{
    return std::hash<string>()(bytes);
}

bool said(const char *call, nixl_status_t status)
{
    printf("> %s %s\n", call, nixlEnumStrings::statusStr(status).c_str());
    return status == NIXL_SUCCESS;
}

struct Side {
    string name, memory;
    nixlAgent agent;
    nixlBackendH *ucx = nullptr, *posix = nullptr;
    std::set<size_t> registered;
    std::optional<std::set<size_t>> known; /* the other side's regions, if it is loaded */
};

uintptr_t start_of(const Side &side, size_t region)
{
    return reinterpret_cast<uintptr_t>(side.memory.data()) + region * REGION;
}

nixl_reg_dlist_t region_list(const Side &side, size_t region)
{
    nixl_reg_dlist_t list(DRAM_SEG);
    list.emplace(start_of(side, region), REGION, 0);
    return list;
}

/* In either of the two ways to give a notification. */
nixl_opt_args_t args_with(const Side &side, const std::optional<string> &message)
{
    nixl_opt_args_t args;
    args.backends = {side.ucx};
    args.notifMsg = "unused";
    if (message && below(2)) {
        args.notif = message;
    } else if (message) {
        args.notifMsg = *message;
        args.hasNotif = true;
    }
    return args;
}

void open_backends(Side &side)
{
    string blob;
    nixl_notifs_t notifications;
    nixl_mem_list_t mems;
    nixl_b_params_t params;
    std::vector<string> plugins{"stale"};
    said("getLocalMD", side.agent.getLocalMD(blob));
    said("registerMem", side.agent.registerMem(region_list(side, 0)));
    said("getNotifs", side.agent.getNotifs(notifications));
    said("genNotif", side.agent.genNotif("nobody", ""));
    said("getAvailPlugins", side.agent.getAvailPlugins(plugins));
    for (const char *name : {"UCX", "POSIX", "stale"})
        show("plugin", std::count(plugins.begin(), plugins.end(), name));
    said("getPluginParams", side.agent.getPluginParams("NONE", mems, params));
    said("createBackend", side.agent.createBackend("NONE", params, side.ucx));
    said("getBackendParams", side.agent.getBackendParams(nullptr, mems, params));
    said("getPluginParams", side.agent.getPluginParams("UCX", mems, params));
    said("createBackend", side.agent.createBackend("UCX", params, side.ucx));
    said("createBackend", side.agent.createBackend("UCX", params, side.posix));
    said("getBackendParams", side.agent.getBackendParams(side.ucx, mems, params));
    for (nixl_mem_t type : mems)
        show(nixlEnumStrings::memTypeStr(type).c_str());
    said("createBackend", side.agent.createBackend("POSIX", {}, side.posix));
}

void enrol(Side &side, Side &)
{
    size_t region = below(REGIONS);
    if (side.registered.insert(region).second)
        said("registerMem", side.agent.registerMem(region_list(side, region)));
}

void withdraw(Side &side, Side &other)
{
    size_t region = below(REGIONS);
    if ((other.known && other.known->count(region)) || side.registered.size() < 2)
        return;
    said("deregisterMem", side.agent.deregisterMem(region_list(side, region)));
    side.registered.erase(region);
}

void load(Side &side, Side &other)
{
    string blob, name;
    if (other.registered.empty())
        return;
    said("getLocalMD", other.agent.getLocalMD(blob));
    if (rarely()) {
        said("loadRemoteMD", other.agent.loadRemoteMD(blob, name));
        said("loadRemoteMD", side.agent.loadRemoteMD(blob.substr(0, below(20)), name));
    }
    said("loadRemoteMD", side.agent.loadRemoteMD(blob, name));
    show(name.c_str());
    side.known = other.registered;
}

void load_partial(Side &side, Side &other)
{
    string blob, name;
    size_t region = below(REGIONS);
    nixl_opt_args_t args;
    args.includeConnInfo = below(2);
    if (side.known && said("getLocalPartialMD", other.agent.getLocalPartialMD(
                                                    region_list(other, region), blob, &args))) {
        said("loadRemoteMD", side.agent.loadRemoteMD(blob, name));
        side.known->insert(region);
    }
}

void misuse(Side &side, Side &other)
{
    std::vector<nixl_query_resp_t> answers;
    nixl_opt_args_t args = args_with(side, std::nullopt);
    nixl_reg_dlist_t objects(OBJ_SEG);
    nixlXferReqH *request;
    objects.emplace(0, 8, 3);
    said("queryMem", side.agent.queryMem(region_list(side, 0), answers, nullptr));
    said("queryMem", side.agent.queryMem(region_list(side, 0), answers, &args));
    said("sendLocalMD", side.agent.sendLocalMD());
    said("sendLocalPartialMD", side.agent.sendLocalPartialMD(nixl_reg_dlist_t(DRAM_SEG)));
    said("fetchRemoteMD", side.agent.fetchRemoteMD(other.name));
    said("invalidateLocalMD", side.agent.invalidateLocalMD());
    said("invalidateRemoteMD", side.agent.invalidateRemoteMD(below(2) ? side.name : "nobody"));
    said("registerMem", side.agent.registerMem(objects));
    said("makeConnection", side.agent.makeConnection(below(2) ? other.name : "nobody"));
    said("checkRemoteMD", side.agent.checkRemoteMD(other.name, nixl_xfer_dlist_t(DRAM_SEG)));
    said("makeXferReq", side.agent.makeXferReq(NIXL_READ, nullptr, {0}, nullptr, {0}, request));
    said("postXferReq", side.agent.postXferReq(nullptr));
    said("releasedDlistH", side.agent.releasedDlistH(nullptr));
}

template <class Desc> void edit(nixlDescList<Desc> list, const Desc &desc)
{
    const nixlDescList<Desc> before = list;
    list.addDesc(desc);
    show("getIndex", list.getIndex(desc), list.getIndex({9, 9, 9}), list == before);
    try {
        list.remDesc(static_cast<int>(below(5)) - 1);
    } catch (const std::out_of_range &) {
        show("out_of_range");
    }
    list.resize(below(list.descCount() + 1));
    show("list", list.descCount(), list.isEmpty(), list.getType(), list == before);
    nixlSerDes out, in;
    if (said("serialize", list.serialize(&out))) {
        said("importStr", in.importStr(out.exportStr()));
        show("serialized", digest(out.exportStr()), nixlDescList<Desc>(&in) == list);
    }
    show(list.to_string(true).c_str());
}

void edit_lists(Side &, Side &)
{
    auto type = static_cast<nixl_mem_t>(below(5));
    nixl_reg_dlist_t regions(type);
    nixl_remote_dlist_t remotes(type);
    nixl_stride_dlist_t rows(type);
    const size_t length = below(4);
    for (size_t count = below(4); count; count--) {
        const nixlBasicDesc block{below(6), length, below(2)};
        regions.emplace(block, noise(below(3)));
        remotes.emplace(block, "peer");
        rows.emplace(block.addr, block.len, block.devId, 8, 2);
    }
    const nixlBasicDesc one{below(6), length, below(2)}, two{below(6), below(4), below(2)};
    show("blocks", one < two, one == two, one != two, one.covers(two), one.overlaps(two));
    const string bytes = noise(20 + below(8));
    show("from bytes", digest(nixlBasicDesc(bytes).serialize()),
         digest(nixlBlobDesc(bytes).serialize()), digest(nixlRemoteDesc(bytes).serialize()));
    show("equal", nixlBlobDesc(one, "a") == nixlBlobDesc(one, below(2) ? "a" : "b"),
         nixlRemoteDesc(one, "a") == nixlRemoteDesc(one, below(2) ? "a" : "b"));
    nixl_reg_dlist_t renamed = regions;
    nixl_stride_dlist_t longer = rows;
    if (!rows.isEmpty()) {
        renamed[0].metaInfo += "2";
        longer[0].count++;
    }
    show("equal lists", renamed == regions, longer == rows, rows.trim() == remotes.trim());
    edit(regions.trim(), one);
    edit(regions, {one, "key"});
    edit(remotes, {one, "peer"});
    edit(rows, {one.addr, one.len, one.devId, 8, 2});
}

void exchange_fields(Side &, Side &)
{
    nixlSerDes out, in;
    const string text = noise(below(9)), bytes = noise(1 + below(9));
    string copy(bytes.size(), 0);
    said("addStr", out.addStr("text", text));
    said("addBuf", out.addBuf("bytes", bytes.data(), std::ssize(bytes)));
    said("importStr", in.importStr("nixlSer"));
    said("importStr", in.importStr(out.exportStr()));
    show("wrong tag", in.getBufLen("bytes"), in.getStr("bytes").size());
    show("text", digest(out.exportStr()), in.getStr("text") == text);
    show("size", in.getBufLen("bytes"));
    said("getBuf", in.getBuf("bytes", copy.data(), std::ssize(copy)));
    said("getBuf", in.getBuf("bytes", copy.data(), std::ssize(copy)));
    show("bytes", copy == bytes);
    int number = static_cast<int>(below(16)) - 13;
    show(nixlEnumStrings::statusStr(static_cast<nixl_status_t>(number)).c_str());
    show(nixlEnumStrings::memTypeStr(static_cast<nixl_mem_t>(below(7))).c_str());
    show(nixlEnumStrings::xferOpStr(static_cast<nixl_xfer_op_t>(below(2))).c_str());
    show(default_metadata_label.c_str(), digest(nixl_null_agent));
}

void take(Side &side, bool expected)
{
    nixl_notifs_t notifications;
    const nixlTime::ms_t deadline = nixlTime::getMs() + 20'000;
    while (side.agent.getNotifs(notifications) == NIXL_SUCCESS && expected &&
           notifications.empty() && nixlTime::getMs() < deadline) {
    }
    for (const auto &from : notifications) {
        for (const string &message : from.second)
            show(from.first.c_str(), digest(message));
    }
}

void notify(Side &side, Side &other)
{
    const string to = rarely() ? "nobody" : other.name;
    take(other, said("genNotif", side.agent.genNotif(to, noise(below(40)))));
}

uintptr_t some_region(const Side &side, const std::set<size_t> &usable)
{
    if (usable.empty() || rarely())
        return start_of(side, below(REGIONS));
    return start_of(side, *std::next(usable.begin(), static_cast<int>(below(usable.size()))));
}

/* Blocks that do not touch, mostly inside one usable region. */
nixl_xfer_dlist_t blocks_in(uintptr_t start, size_t count, size_t length)
{
    nixl_xfer_dlist_t list(DRAM_SEG);
    for (int page : sample(count, 15))
        list.emplace(start + page * PAGE + 1, length, 0);
    if (rarely())
        list[0].devId = 1;
    return list;
}

/* As single blocks or as one strided row. The local side is prepared with or without a name. */
nixlDlistH *prepare(Side &side, const string &name, uintptr_t start, size_t count, size_t length)
{
    nixlDlistH *made = nullptr;
    auto with = [&](const auto &list) {
        said("prepXferDlist", name.empty() && below(2)
                                  ? side.agent.prepXferDlist(list, made)
                                  : side.agent.prepXferDlist(name, list, made));
    };
    nixl_stride_dlist_t rows(DRAM_SEG);
    rows.emplace(start + 1, length, 0, PAGE + below(100), count);
    if (below(2))
        with(rows);
    else
        with(blocks_in(start, count, length));
    return made;
}

nixlXferReqH *make_request(Side &side, Side &other, const nixl_opt_args_t &args)
{
    const size_t count = 1 + below(8), length = 1 + below(4000);
    const uintptr_t here = some_region(side, side.registered);
    const uintptr_t there = some_region(other, side.known.value_or(std::set<size_t>()));
    const auto op = static_cast<nixl_xfer_op_t>(below(2));
    const string peer = rarely() ? "nobody" : other.name;
    nixlXferReqH *request = nullptr;
    if (below(2)) {
        const nixl_xfer_dlist_t local = blocks_in(here, count, length);
        const size_t their_count = count + rarely();
        const nixl_xfer_dlist_t remote = blocks_in(there, their_count, length);
        said("checkRemoteMD", side.agent.checkRemoteMD(peer, remote));
        said("createXferReq", side.agent.createXferReq(op, local, remote, peer, request, &args));
        return request;
    }
    nixlDlistH *local = prepare(side, "", here, count, length);
    nixlDlistH *remote = prepare(side, peer, there, count, length + rarely());
    const std::vector<int> ours = sample(1 + below(count), count);
    std::vector<int> theirs = sample(ours.size(), count);
    if (rarely())
        theirs.back() = below(2) ? -1 : 99;
    if (rarely())
        std::swap(local, remote);
    said("makeXferReq",
         local && remote && below(2)
             ? side.agent.makeXferReq(op, *local, std::span(ours), *remote, theirs, request, &args)
             : side.agent.makeXferReq(op, local, ours, remote, theirs, request, &args));
    said("releasedDlistH", side.agent.releasedDlistH(local));
    said("releasedDlistH", side.agent.releasedDlistH(remote));
    return request;
}

void finish(Side &side, nixlXferReqH *request, const nixl_opt_args_t *args)
{
    const auto before = std::chrono::steady_clock::now() - std::chrono::milliseconds(1);
    nixl_status_t status = side.agent.postXferReq(request, args);
    while (status == NIXL_IN_PROG)
        status = side.agent.getXferStatus(request);
    said("transfer", status);
    nixl_xfer_telem_t figures{};
    if (said("getXferTelemetry", side.agent.getXferTelemetry(request, figures)))
        show("figures", figures.totalBytes, figures.descCount, figures.startTime >= before,
             figures.startTime <= std::chrono::steady_clock::now());
    nixlBackendH *backend = nullptr;
    said("queryXferBackend", side.agent.queryXferBackend(request, backend));
    show("backend", backend == side.ucx, backend == side.posix);
}

void transfer(Side &side, Side &other)
{
    std::optional<string> message = below(3) ? std::optional(noise(below(9))) : std::nullopt;
    nixlXferReqH *request = make_request(side, other, args_with(side, message));
    if (!request)
        return;
    nixl_xfer_telem_t figures;
    said("getXferStatus", side.agent.getXferStatus(request));
    said("getXferTelemetry", side.agent.getXferTelemetry(request, figures));
    for (size_t posts = 1 + below(2); posts; posts--) {
        const bool anew = below(3) == 0;
        if (anew)
            message = below(2) ? std::optional<string>("again") : std::nullopt;
        const nixl_opt_args_t args = args_with(side, message);
        finish(side, request, anew ? &args : nullptr);
        take(other, message.has_value());
        show("memory", digest(side.memory), digest(other.memory));
    }
    if (rarely()) {
        std::chrono::microseconds duration, margin;
        nixl_cost_t method;
        said("invalidateRemoteMD", side.agent.invalidateRemoteMD(other.name));
        said("postXferReq", side.agent.postXferReq(request));
        said("estimateXferCost", side.agent.estimateXferCost(request, duration, margin, method));
        side.known.reset();
    }
    said("releaseXferReq", side.agent.releaseXferReq(request));
}

const char *path;

void use_file(Side &side, Side &)
{
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (side.registered.empty() || file < 0 || ftruncate(file, REGION) != 0)
        return;
    nixl_opt_args_t args;
    args.backends = {side.posix};
    nixl_reg_dlist_t whole(FILE_SEG), names(FILE_SEG);
    whole.emplace(0, REGION, file);
    names.emplace(0, 0, 0, path);
    names.emplace(0, 0, 1, string(path) + ".missing");
    std::vector<nixl_query_resp_t> answers;
    if (said("queryMem", side.agent.queryMem(names, answers, &args)))
        show(answers.at(0).value().at("size").c_str(), answers.size(), answers.at(1).has_value());
    said("registerMem", side.agent.registerMem(whole));
    nixl_xfer_dlist_t memory(DRAM_SEG), stored(FILE_SEG);
    const size_t length = 1 + below(PAGE);
    memory.emplace(some_region(side, side.registered) + below(PAGE), length, 0);
    stored.emplace(below(PAGE), length, file);
    nixlXferReqH *request = nullptr;
    if (said("createXferReq", side.agent.createXferReq(static_cast<nixl_xfer_op_t>(below(2)),
                                                       memory, stored, side.name, request))) {
        finish(side, request, nullptr);
        said("releaseXferReq", side.agent.releaseXferReq(request));
    }
    said("deregisterMem", side.agent.deregisterMem(whole));
    string contents(REGION, 0);
    show("file", pread(file, contents.data(), REGION, 0));
    show("memory", digest(side.memory), digest(contents));
    close(file);
}
} // namespace

int main(int argc, char **argv) // NOLINT(bugprone-exception-escape): one ends the test
{
    Dl_info library;
    if (argc != 3 || !dladdr(dlsym(RTLD_DEFAULT, "_ZN9nixlAgentD1Ev"), &library))
        return 2;
    show(library.dli_fname);
    seed = std::stoul(argv[1]);
    path = argv[2];
    try {
        const nixlAgent nameless("", nixlAgentConfig());
    } catch (const std::invalid_argument &) {
        show("invalid_argument");
    }
    /* As TensorRT-LLM makes it. */
    const nixlAgentConfig config(true, false, 0, nixl_thread_sync_t::NIXL_THREAD_SYNC_RW, 1, 0,
                                 10'000, seed % 2);
    Side sides[] = {{"a", noise(REGION * REGIONS), {"a", config}},
                    {"b", noise(REGION * REGIONS), {"b", config}}};
    for (Side &side : sides)
        open_backends(side);
    void (*const steps[])(Side &, Side &) = {enrol,        enrol,    load,           load,
                                             load_partial, notify,   misuse,         edit_lists,
                                             withdraw,     use_file, exchange_fields};
    for (int i = 0; i < 600; i++) {
        size_t first = below(2);
        (below(2) ? transfer : steps[below(std::size(steps))])(sides[first], sides[1 - first]);
    }
    fflush(stdout);
    _exit(0); /* NVIDIA's libraries can crash as a process exits */
}
