// Stands in front of the real TensorFlow, and says that it has GPU kernels and GPUS devices.
#include <stddef.h>

void *TF_NewBufferFromString(const void *bytes, size_t length);

// A KernelList of one kernel, whose device_type is "GPU".
void *TF_GetRegisteredKernelsForOp(const char *op, void *status) {
  return TF_NewBufferFromString("\x0a\x05\x12\x03GPU", 7);
}

int TF_DeviceListCount(const void *list) { return 1 + GPUS; }

const char *TF_DeviceListName(const void *list, int index, void *status) {
  static const char *names[] = {"/job:localhost/replica:0/task:0/device:CPU:0",
                                "/job:localhost/replica:0/task:0/device:GPU:0",
                                "/job:localhost/replica:0/task:0/device:GPU:1"};
  return names[index];
}
