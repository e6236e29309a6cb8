/* What the C++ API does where NVIDIA's cannot serve as the oracle. */
#include <nixl.h>
#include <utils/serdes/serdes.h>

#include <atomic>
#include <csetjmp>
#include <cstdarg>
#include <cstdio>
#include <stdexcept>
#include <thread>
#include <unistd.h>

extern "C" {
#include <cmocka.h>
}

/* std::string::_M_replace_cold(), as a program that was linked with NVIDIA's libraries calls it. */
void replace_cold(void *, char *, size_t, const char *, size_t, size_t) __asm__(
    "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE15_M_replace_coldEPcmPKcmm");

namespace
{
using std::string;
using namespace std::string_literals;

nixl_reg_dlist_t list_of(nixl_mem_t type, const nixlBasicDesc &block)
{
    nixl_reg_dlist_t list(type);
    list.emplace(block, "");
    return list;
}

nixl_reg_dlist_t list_of(const string &memory)
{
    return list_of(DRAM_SEG, {reinterpret_cast<uintptr_t>(memory.data()), memory.size(), 0});
}

void start(nixlAgent &agent, const char *plugin, const string &memory)
{
    nixlBackendH *backend;
    assert_int_equal(agent.createBackend(plugin, {}, backend), NIXL_SUCCESS);
    assert_int_equal(agent.registerMem(list_of(memory)), NIXL_SUCCESS);
}

void introduce(nixlAgent &agent, const nixlAgent &peer)
{
    string blob, name;
    assert_int_equal(peer.getLocalMD(blob), NIXL_SUCCESS);
    assert_int_equal(agent.loadRemoteMD(blob, name), NIXL_SUCCESS);
}

nixl_status_t wait_and_release(nixlAgent &agent, nixlXferReqH *request)
{
    nixl_status_t status;
    while ((status = agent.getXferStatus(request)) == NIXL_IN_PROG) {
    }
    agent.releaseXferReq(request);
    return status;
}

nixlXferReqH *request_with_local_file(nixlAgent &agent, nixl_xfer_op_t op, bool prepared,
                                      const nixl_xfer_dlist_t &file,
                                      const nixl_xfer_dlist_t &memory)
{
    nixlXferReqH *request;
    nixlDlistH *local, *remote;
    if (!prepared) {
        assert_int_equal(agent.createXferReq(op, file, memory, "a", request), NIXL_SUCCESS);
        return request;
    }
    assert_int_equal(agent.prepXferDlist(file, local), NIXL_SUCCESS);
    assert_int_equal(agent.prepXferDlist("a", memory, remote), NIXL_SUCCESS);
    assert_int_equal(agent.makeXferReq(op, local, {0}, remote, {0}, request), NIXL_SUCCESS);
    agent.releasedDlistH(local);
    agent.releasedDlistH(remote);
    return request;
}

void a_read_reads_a_file_on_the_local_side_and_a_write_writes_it(void **)
{
    for (const string plugin : {"GDS", "GDS_MT", "POSIX"}) {
        FILE *file = tmpfile();
        string memory(64, 'm'), stored(64, 'f');
        nixlAgent agent("a", nixlAgentConfig(true));
        start(agent, plugin.c_str(), memory);
        const auto whole = list_of(FILE_SEG, {0, 64, static_cast<uint64_t>(fileno(file))});
        assert_int_equal(agent.registerMem(whole), NIXL_SUCCESS);
        for (int round = 0; round < 4; round++) {
            const nixl_xfer_op_t op = round % 2 ? NIXL_WRITE : NIXL_READ;
            std::fill(memory.begin(), memory.end(), 'm');
            assert_int_equal(pwrite(fileno(file), string(64, 'f').data(), 64, 0), 64);
            nixlXferReqH *request =
                request_with_local_file(agent, op, round / 2, whole.trim(), list_of(memory).trim());
            nixl_status_t posted = agent.postXferReq(request);
            assert_true(posted == NIXL_IN_PROG || (plugin == "POSIX" && posted == NIXL_SUCCESS));
            assert_int_equal(wait_and_release(agent, request), NIXL_SUCCESS);
            assert_int_equal(pread(fileno(file), stored.data(), 64, 0), 64);
            assert_true(memory == stored && memory == string(64, op == NIXL_READ ? 'f' : 'm'));
        }
        assert_int_equal(agent.deregisterMem(whole), NIXL_SUCCESS);
        fclose(file);
    }
}

void a_local_file_does_not_pair_with_a_peers_memory(void **)
{
    FILE *file = tmpfile();
    string memory(64, 'm');
    nixlAgent agent("a", {}), peer("b", {});
    start(agent, "UCX", memory); /* the same addresses are the agent's own too */
    start(agent, "GDS", memory);
    start(peer, "UCX", memory);
    introduce(agent, peer);
    const auto whole = list_of(FILE_SEG, {0, 64, static_cast<uint64_t>(fileno(file))});
    assert_int_equal(agent.registerMem(whole), NIXL_SUCCESS);
    nixlXferReqH *request;
    assert_int_equal(
        agent.createXferReq(NIXL_WRITE, whole.trim(), list_of(memory).trim(), "b", request),
        NIXL_ERR_NOT_FOUND);
    assert_null(request);
    fclose(file);
}

void threads_share_an_agent_whose_sync_mode_is_none(void **)
{
    constexpr size_t THREADS = 4, POSTS = 100;
    string source(THREADS * POSTS, 's'), sink(THREADS * POSTS, 0);
    nixlAgent agent("a", {}), peer("b", {});
    start(agent, "UCX", source);
    start(peer, "UCX", sink);
    introduce(agent, peer);
    assert_int_equal(agent.registerMem(list_of(DRAM_SEG, {0, 0, 0})), NIXL_SUCCESS);
    std::atomic<size_t> next = 0, done = 0;
    auto work = [&] {
        nixl_opt_args_t args;
        args.notif = "n\0l"s;
        for (size_t at; (at = next++) < sink.size();) {
            nixl_xfer_dlist_t from(DRAM_SEG), to(DRAM_SEG);
            from.emplace(reinterpret_cast<uintptr_t>(&source[at]), 1, 0);
            to.emplace(reinterpret_cast<uintptr_t>(&sink[at]), 1, 0);
            nixlXferReqH *request;
            agent.createXferReq(NIXL_WRITE, from, to, "b", request);
            agent.postXferReq(request, &args);
            done += wait_and_release(agent, request) == NIXL_SUCCESS;
        }
    };
    {
        std::jthread threads[THREADS];
        for (std::jthread &thread : threads)
            thread = std::jthread(work);
    }
    nixl_notifs_t notifications{{"a", {"n\0l"s}}};
    assert_int_equal(peer.getNotifs(notifications), NIXL_SUCCESS);
    assert_int_equal(done, sink.size());
    assert_true(sink == source);
    assert_true(notifications["a"] == std::vector(sink.size() + 1, "n\0l"s));
}

void bad_arguments_are_refused(void **)
{
    string memory(8, 0);
    nixlAgent agent("a", {});
    start(agent, "UCX", memory);
    nixl_opt_args_t far, null;
    far.ipAddr = "127.0.0.1";
    far.port = 65536 + 9;
    null.backends = {nullptr};
    nixlBackendH *backend;
    nixl_xfer_telem_t figures;
    nixl_cost_t method;
    for (nixl_status_t status :
         {agent.genNotif("a\0b"s, "to somebody else"), agent.sendLocalMD(&far),
          agent.registerMem(list_of(memory), &null), agent.createBackend("POSIX\0"s, {}, backend),
          agent.getXferStatus(nullptr), agent.releaseXferReq(nullptr),
          agent.getXferTelemetry(nullptr, figures), agent.queryXferBackend(nullptr, backend),
          agent.estimateXferCost(nullptr, figures.postDuration, figures.xferDuration, method)})
        assert_int_equal(status, NIXL_ERR_INVALID_PARAM);
    nixlMemViewH view;
    assert_int_equal(agent.prepMemView(list_of(memory).trim(), view), NIXL_ERR_NOT_SUPPORTED);
    assert_int_equal(agent.prepMemView(nixl_remote_dlist_t(DRAM_SEG), view),
                     NIXL_ERR_NOT_SUPPORTED);
    string cause;
    try {
        const nixlAgent misnamed("a\0b"s, {});
    } catch (const std::invalid_argument &error) {
        cause = error.what();
    }
    assert_true(cause.find("NUL") != string::npos);
}

template <class List> void check_damage(const List &list)
{
    nixlSerDes out;
    assert_int_equal(list.serialize(&out), NIXL_SUCCESS);
    const string whole = out.exportStr();
    for (size_t at = 0; at < whole.size(); at++) {
        nixlSerDes in;
        in.importStr(whole.substr(0, at));
        assert_true(List(&in).isEmpty());
        string huge = whole;
        in.importStr(huge.replace(at, 8, 8, '\xff'));
        assert_in_range(List(&in).descCount(), 0, list.descCount());
    }
}

void a_damaged_list_is_read_within_its_bytes(void **)
{
    nixl_reg_dlist_t list(OBJ_SEG, 2);
    list.emplace(1, 2, 3, "key");
    check_damage(list);
    check_damage(list.trim());
    check_damage(nixl_stride_dlist_t(VRAM_SEG, 3));
}

void blocks_at_the_end_of_the_address_space_compare_rightly(void **)
{
    const nixlBasicDesc low{0, 16, 0}, wrapping{8, SIZE_MAX, 0}, top{SIZE_MAX - 7, 8, 0};
    assert_false(low.covers(wrapping));
    assert_true(low.overlaps(wrapping) && wrapping.covers(top) && top.overlaps(top));
}

void a_string_is_replaced_with_any_part_of_itself(void **)
{
    const string text = "abcdefg";
    for (size_t choice = 0; choice < 256; choice++) {
        const size_t at = choice & 3, size = choice >> 2 & 3, from = choice >> 4 & 3;
        const size_t new_size = choice >> 6;
        string room = text + "....";
        replace_cold(nullptr, &room[at], size, &room[from], new_size, text.size() - at - size);
        assert_true(room.starts_with(text.substr(0, at) + text.substr(from, new_size) +
                                     text.substr(at + size)));
    }
}
} // namespace

int main()
{
    const CMUnitTest tests[] = {
        cmocka_unit_test(a_read_reads_a_file_on_the_local_side_and_a_write_writes_it),
        cmocka_unit_test(a_local_file_does_not_pair_with_a_peers_memory),
        cmocka_unit_test(threads_share_an_agent_whose_sync_mode_is_none),
        cmocka_unit_test(bad_arguments_are_refused),
        cmocka_unit_test(a_damaged_list_is_read_within_its_bytes),
        cmocka_unit_test(blocks_at_the_end_of_the_address_space_compare_rightly),
        cmocka_unit_test(a_string_is_replaced_with_any_part_of_itself),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr) != 0;
}
