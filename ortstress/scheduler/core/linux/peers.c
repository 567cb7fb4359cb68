// Finds who is at the other end of a descriptor. If it is this process, a wait on it is no wait for the outside.
#include "linux.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static int socket_option(int descriptor, int name) {
  int value = 0;
  return getsockopt(descriptor, SOL_SOCKET, name, &value, &(socklen_t){sizeof value}) ? -1 : value;
}

// In both families, the port lies at the same place. -1 for a socket that has none, or whose host is another.
static int local_port(int descriptor, bool of_peer) {
  struct sockaddr_in6 own = {0}, peer = {0};
  if (getsockname(descriptor, (struct sockaddr*)&own, &(socklen_t){sizeof own})) return -1;
  if (own.sin6_family != AF_INET && own.sin6_family != AF_INET6) return -1;
  if (!of_peer) return own.sin6_port;
  if (getpeername(descriptor, (struct sockaddr*)&peer, &(socklen_t){sizeof peer})) return -1;
  int port = peer.sin6_port;
  own.sin6_port = peer.sin6_port = 0;
  return memcmp(&own, &peer, sizeof own) ? -1 : port;
}

static bool has_bytes_in_flight(int descriptor) {
  int bytes = 0;
  return !ioctl(descriptor, SIOCOUTQ, &bytes) && bytes;
}

typedef struct {
  int own_port, peer_port;
  bool is_listened_to;
} connection;

static bool is_other_end(int descriptor, void* context) {
  connection* wanted = context;
  if (local_port(descriptor, false) != wanted->peer_port) return false;
  // Until it is accepted, a connection has no descriptor at that end.
  wanted->is_listened_to |= socket_option(descriptor, SO_ACCEPTCONN) == 1;
  if (local_port(descriptor, true) != wanted->own_port) return false;
  wanted->is_listened_to = !has_bytes_in_flight(descriptor);
  return true;
}

static outside_party party_of_socket(int descriptor) {
  if (socket_option(descriptor, SO_ACCEPTCONN) == 1) return THIS_PROCESS;
  if (socket_option(descriptor, SO_DOMAIN) == AF_UNIX) {
    struct ucred peer = {0};
    getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    // One end of a pair may have gone to a child.
    return peer.pid == getpid() ? A_CHILD : ANYONE;
  }
  connection wanted = {local_port(descriptor, false), local_port(descriptor, true), false};
  if (wanted.peer_port < 0 || has_bytes_in_flight(descriptor)) return ANYONE;
  any_entry("/proc/self/fd", is_other_end, &wanted);
  return wanted.is_listened_to ? THIS_PROCESS : ANYONE;
}

static outside_party party_of_epoll(int descriptor) {
  char text[4096];
  if (!read_text(text, sizeof text, "/proc/self/fdinfo/%d", descriptor) || strlen(text) == sizeof text - 1)
    return ANYONE;
  outside_party widest = THIS_PROCESS;
  for (char* at = text; (at = strstr(at, "tfd:")); at++) {
    outside_party party = party_of_descriptor(atoi(at + strlen("tfd:")));
    if (party > widest) widest = party;
  }
  return widest;
}

outside_party party_of_descriptor(int descriptor) {
  char path[32], target[32] = "";
  snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
  if (readlink(path, target, sizeof target - 1) <= 0) return ANYONE;
  if (!strncmp(target, "socket:", 7)) return party_of_socket(descriptor);
  if (!strncmp(target, "pipe:", 5) || strstr(target, "[pidfd]")) return A_CHILD;
  if (strstr(target, "[eventpoll]")) return party_of_epoll(descriptor);
  return strstr(target, "[eventfd]") ? THIS_PROCESS : ANYONE;
}

static bool is_locked_twin(int descriptor, void* context) {
  struct stat *wanted = context, own;
  char text[1024];
  if (fstat(descriptor, &own) || own.st_ino != wanted->st_ino || own.st_dev != wanted->st_dev) return false;
  return read_text(text, sizeof text, "/proc/self/fdinfo/%d", descriptor) && strstr(text, "FLOCK");
}

bool holds_flock_on_same_file(int descriptor) {
  struct stat file;
  return !fstat(descriptor, &file) && any_entry("/proc/self/fd", is_locked_twin, &file);
}
