// Calls a handler as XLA does on a GPU, with the structures of the installed jaxlib's own header.
#include <string>
#include <vector>

#include "xla/ffi/api/c_api.h"

struct XLA_FFI_Error {
  std::string message;
};
// Its type in XLA's header has changed its name between releases.
struct Context {
  int device;
  void* stream;
};

// Returns the error's message, or null.
extern "C" const char* execute(XLA_FFI_Handler* handler, uint64_t key, int device, void* stream,
                               void** addresses, int inputs, int results) {
  XLA_FFI_Api api{};
  api.XLA_FFI_Error_Create = [](XLA_FFI_Error_Create_Args* args) {
    bool whole = args->struct_size >= XLA_FFI_Error_Create_Args_STRUCT_SIZE;
    return new XLA_FFI_Error{whole ? args->message : "too short"};
  };
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* args) {
    args->stream = ((Context*)args->ctx)->stream;
    bool whole = args->struct_size >= XLA_FFI_Stream_Get_Args_STRUCT_SIZE;
    return whole ? nullptr : new XLA_FFI_Error{"too short"};
  };
  api.XLA_FFI_DeviceOrdinal_Get = [](XLA_FFI_DeviceOrdinal_Get_Args* args) {
    args->device_ordinal = ((Context*)args->ctx)->device;
    bool whole = args->struct_size >= XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE;
    return whole ? nullptr : new XLA_FFI_Error{"too short"};
  };

  std::vector<XLA_FFI_Buffer> buffers(inputs + results);
  std::vector<void*> items;
  for (auto& buffer : buffers) {
    buffer.data = *addresses++;
    items.push_back(&buffer);
  }
  XLA_FFI_Scalar scalar{XLA_FFI_DataType_U64, &key};
  void* attribute = &scalar;
  Context context{device, stream};

  XLA_FFI_CallFrame frame{};
  frame.api = &api;
  frame.ctx = (decltype(frame.ctx))&context;
  frame.stage = XLA_FFI_ExecutionStage_EXECUTE;
  frame.args.size = inputs;
  frame.args.args = items.data();
  frame.rets.size = results;
  frame.rets.rets = items.data() + inputs;
  frame.attrs.size = 1;
  frame.attrs.attrs = &attribute;
  XLA_FFI_Error* error = handler(&frame);
  return error ? error->message.c_str() : nullptr;
}
