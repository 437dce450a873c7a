#include "collectors/helper/reader.h"

#include <sys/socket.h>

#include "base/passing.h"
#include "collectors/helper/address_spaces.h"
#include "collectors/helper/budget.h"

// The device in `maps` is not always the one that stat gives. Going by the inode alone at worst
// keeps a file probed for longer.
static int is_mapped(int *maps_fd, uint32_t inode) {
    CLEANUP(close_file) FILE *maps = fdopen(*maps_fd, "r");
    if (!maps)
        return last_error();
    take_fd(maps_fd);
    for (MapsLine line; maps_next_code(maps, &line);)
        if ((uint32_t)line.inode == inode)
            return 1;
    return 0;
}

void reader_serve(int socket) {
    budget_set((size_t)MAX_SEARCH_MIB << 20, NULL);
    for (;;) {
        Question question;
        ReaderAnswer answer = {0};
        CLEANUP(close_fd) int fd = -1;
        if (passing_receive(socket, &question, sizeof question, &fd) < 0)
            return;
        if (question.kind == ASK_SITES)
            answer.result = sites_find(fd, &question.query, &answer.sites, &answer.error);
        else
            answer.result = is_mapped(&fd, question.inode);
        send(socket, &answer, sizeof answer, MSG_NOSIGNAL);
    }
}
